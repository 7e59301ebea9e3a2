"""A finite model under a policy."""
