"""Intervals from samples: logs, confidence sets and order statistics."""
