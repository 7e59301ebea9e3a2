"""The largest inputs accepted. docs/reference/limits.md lists them."""

STATES = 50_000_000
LISTED_STATES = 10_000  # Past these, a run's results by state need `by_state`.
OUTCOMES = 500_000_000
CSV_BYTES = 4_000_000_000
YAML_BYTES = 2_000_000
YAML_VALUES = 1_000_000  # with each alias written out
HORIZON = 1_000_000
STEP = 1_000_000_000  # in size, for what a table calls the first step
TRAJECTORIES = 100_000_000
COUNTED_RUNS = 10_000_000  # the sum of a column of counts
SIMULATED_STEPS = 100_000_000_000
PATH_STEPS = 50_000_000  # over all the runs whose paths are kept
GRID_CELLS = 5_000
GRID_OUTCOMES = 50_000_000
DIMENSIONS = 500
PEAK_LIMIT = 1_000_000
SWEEP_POINTS = 10_000
WORKERS = 1_000
GROUPS = 1_000  # of `certify --by`
FRAMES = 1_000  # in an agent's stack of observations
THRESHOLDS = 1_000
QUANTILES = 200
LEAST_TAIL = 1e-12  # that a level of `quantiles` may cut off
COPIES = 1_000_000_000
COPIED_STARTS = 100
FACTOR = 1e30  # in size, and its inverse, for all that multiplies a part of a `Distribution`
NESTING = 100  # of its sums, factors and mixtures, and of the operations of an expression
PARTS = 100_000  # of a `Distribution`, written out in full
EXPRESSION = 1_000  # characters
DRAWS = 100_000
CASE_OUTCOMES = 20_000_000  # the scenarios or draws, times the entries of the table
SCENARIOS = 100_000  # and the draws of all scenarios together
PARAMETERS = 1_000
BUDGET = 1_000_000
# Squares of sums of rewards this large still fit in a float.
REWARD = 1e100
