"""Gymnasium environments: their interface, and the tables that they publish."""
