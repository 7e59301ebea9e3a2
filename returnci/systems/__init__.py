"""The families of models whose law is known, each with its own subject and methods."""
