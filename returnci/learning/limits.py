"""The largest inputs of `fit`, as in docs/learning.md. Only time and memory rest on them."""

STATES = 1_000
# Actions times states squared: the kernel is held densely.
KERNEL = 4_000_000
# The outcomes of a fitted model, once each pair's rewards are crossed with its arrivals.
OUTCOMES = 20_000_000
# The numbers in one array of a loss.
NUMBERS = 50_000_000
# And in all the fitted models together.
KEPT = 200_000_000
FITS = 2_000
SEEDS = 100
SAMPLES = 1_000_000_000
ITERATIONS = 100_000
ORDER = 100
FUNCTIONS = 1_000
POLICIES = 20_000
