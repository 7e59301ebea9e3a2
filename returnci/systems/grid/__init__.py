"""Continuous systems that are solved on a grid."""
