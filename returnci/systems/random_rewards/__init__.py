"""Finite models whose rewards are distributions."""
