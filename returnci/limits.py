"""The largest inputs accepted. The config reference lists them."""

HORIZON = 1_000_000
TRAJECTORIES = 100_000_000
SIMULATED_STEPS = 100_000_000_000
GRID_CELLS = 5_000
GRID_OUTCOMES = 50_000_000
DIMENSIONS = 500
PEAK_LIMIT = 1_000_000
THRESHOLDS = 1_000
BUDGET = 1_000_000
# Squares of sums of rewards this large still fit in a float.
REWARD = 1e100
