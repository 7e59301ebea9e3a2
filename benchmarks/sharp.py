"""The time to a guaranteed interval within 2% of exact, at gamma 0.99 and horizon 100.

Each baseline is given, for free, the cheapest setting at which it gets within 2%: the coarsest
grid, or the fewest runs for the median of several seeds. `sharp` is not told the exact width, and
has to prove its 2% with its inner ends.
"""

import statistics
from functools import partial

import returnci
from benchmarks import baselines, models
from benchmarks.timing import duration, race, require, table

GAMMA, HORIZON, WITHIN = 0.99, 100, 0.02
SEEDS = 5
# Title, model, delta, baseline, and the speed-up to aim for.
CASES = [
    ("Example 1", models.example1, 0.05, "categorical"),
    ("Example 2", models.example2, 0.05, "categorical"),
    ("Example 1", models.example1, 0.05, "sampling"),
    ("Example 1", models.example1, 1e-3, "sampling"),
    ("Example 2", models.example2, 0.05, "sampling"),
    ("Example 2", models.example2, 1e-3, "sampling"),
    ("10,000 random states", partial(models.random_sparse, 10_000), 0.05, "sampling"),
    ("10,000 random states", partial(models.random_sparse, 10_000), 1e-3, "sampling"),
]


def width(ends):
    return ends[1] - ends[0]


def cheapest(width_at, effort, allowed):
    """The least effort, to within 10%, at which the width is allowed."""
    while width_at(effort) > allowed:
        effort *= 2
    low = effort / 2
    for _ in range(3):
        middle = (low * effort) ** 0.5
        low, effort = (middle, effort) if width_at(middle) > allowed else (low, middle)
    return effort


def compare(title, build, delta, baseline):
    model = build()
    mdp = model.mdp()
    policy = returnci.solve(mdp, GAMMA).policy
    sharp = partial(returnci.interval, mdp, policy, GAMMA, horizon=HORIZON, delta=delta)
    exact = sharp(tolerance=5e-4 if len(mdp.states) < 1_000 else 2e-3, budget=100)
    # The outer ends stand for the exact width, which is lenient to the baseline.
    allowed, alpha = (1 + WITHIN) * (exact.high - exact.low), delta / 2
    if baseline == "categorical":
        chain = baselines.policy_chain(model, policy)
        method = partial(baselines.categorical, *chain, GAMMA, HORIZON, alpha)
        step = allowed / cheapest(lambda atoms: width(method(allowed / atoms)), 4_000, allowed)
        rival, setting = partial(method, step), f"categorical, step {step:.2g}"
    else:
        method = partial(baselines.order_statistics, mdp, policy, GAMMA, HORIZON, alpha)

        def typical(runs):
            return statistics.median(width(method(int(runs), seed)) for seed in range(SEEDS))

        runs = int(cheapest(typical, 100 / alpha, allowed))
        rival, setting = partial(method, runs), f"sampling, {runs:,} runs"
    ours, theirs = race({"sharp": partial(sharp, tolerance=WITHIN), baseline: rival}, 3).values()
    found = ours.result
    proved = found.high - found.low <= (1 + WITHIN) * (found.inner_high - found.inner_low)
    require(proved, f"{title}: sharp is not within 2%")
    low, high = theirs.result
    require(low <= exact.inner_low and exact.inner_high <= high, f"{title}: the ends disagree")
    ratio = theirs.seconds / ours.seconds
    return [
        title,
        f"{delta:g}",
        duration(ours.seconds),
        f"{duration(theirs.seconds)} ({setting})",
        f"{ratio:.3g}",
    ]


def run() -> str:
    header = ["model", "delta", "`sharp`", "baseline", "speed-up"]
    return table(header, [compare(*case) for case in CASES])
