"""The built-in models and the starter templates."""
