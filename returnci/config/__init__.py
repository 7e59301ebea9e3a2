"""YAML and overrides, to a validated `Config`."""
