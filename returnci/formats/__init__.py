"""Readers of users' files, one for each kind of input."""
