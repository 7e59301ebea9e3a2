"""Sparse arrays, graphs, linear solves and rounding, with no notion of a model."""
