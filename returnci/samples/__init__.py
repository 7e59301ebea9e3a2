"""Subjects known only from samples (logs, lists of returns, simulators), and their methods."""
