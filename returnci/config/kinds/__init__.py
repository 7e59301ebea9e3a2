"""The kinds of `model` in a config."""
