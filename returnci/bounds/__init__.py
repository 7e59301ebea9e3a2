"""The subject whose return is bounded, and the methods for a known law, one in each file."""
