"""From a config to a result. Nothing here writes a file."""
