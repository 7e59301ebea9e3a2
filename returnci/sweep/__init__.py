"""A grid of configs: its plan, its workers, its folder and its summaries."""
