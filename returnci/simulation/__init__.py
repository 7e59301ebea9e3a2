"""Seeded runs of a chain or of any other process."""
