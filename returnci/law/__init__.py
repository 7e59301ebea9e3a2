"""Guaranteed bounds on the law of the return, from its atoms or from its transform."""
