"""Every method on every family: it covers and is not too wide, or it is refused.

test_contract.py tries the methods for any finite chain on many more chains.
"""

from functools import cache

import cases
import logs
import numpy as np
import pytest
from oracle import GridLaw
from scipy import stats

import returnci
from returnci.pipeline.methods import NAMES

# A cell is a ceiling on how far an end lies from the median, as a multiple of the exact distance.
# Or it says why the method guarantees nothing for the family.
NO_MODEL = "the law of a step is not known"
NO_LOG = "there is no log of transitions"
NO_WEIGHTS = "the log has no propensities; test_importance_on_a_log_with_propensities has them"
NO_FEATURES = "there are no linear features"
NO_CURVATURE = "it is not a system in one dimension with bounds on its curvature"
UNBOUNDED = "Gaussian noise has no bound"
NO_SAMPLER = "it is not offered for a linear-Gaussian system"
GRID = "it answers for the grid, and must say that this is an approximation"

FAMILIES = ("chain", "linear_mdp", "gaussian", "continuous", "log", "returns", "simulator")
SAMPLES = (NO_MODEL,) * 3
TABLE = {
    "azuma": (1.9, 1.9, UNBOUNDED, GRID, *SAMPLES),
    "freedman": (1.85, 1.85, UNBOUNDED, GRID, *SAMPLES),
    "subgaussian": (1.6, 1.6, 1.5, GRID, *SAMPLES),
    "linear": (NO_FEATURES, 3.1, NO_FEATURES, NO_FEATURES, *SAMPLES),
    "chernoff": (1.5, 1.5, 1.5, GRID, *SAMPLES),
    "sharp": (1.02, 1.02, 1.02, GRID, *SAMPLES),
    "continuous": (NO_CURVATURE, NO_CURVATURE, NO_CURVATURE, 1.06, *SAMPLES),
    "epistemic_azuma": (NO_LOG, NO_LOG, NO_LOG, NO_LOG, 4.3, NO_LOG, NO_LOG),
    "epistemic_freedman": (NO_LOG, NO_LOG, NO_LOG, NO_LOG, 3.5, NO_LOG, NO_LOG),
    "robust": (NO_LOG, NO_LOG, NO_LOG, NO_LOG, 1.27, NO_LOG, NO_LOG),
    "importance": (NO_LOG, NO_LOG, NO_LOG, NO_LOG, NO_WEIGHTS, NO_LOG, NO_LOG),
    "order_statistics": (1.15, 1.15, NO_SAMPLER, 1.15, 1.15, 1.15, 1.15),
}
CELLS = [
    (method, family, cell)
    for method, row in TABLE.items()
    for family, cell in zip(FAMILIES, row, strict=True)
]

GAMMA, HORIZON, RUNS = 0.95, 40, 999
# Five families describe this chain, which pays the number of the state that it is in.
MOVES = np.array([[0.6, 0.4], [0.45, 0.55]])
CHAIN = cases.process([(s, t, MOVES[s, t].item(), s) for s, t in np.ndindex(2, 2)], GAMMA, HORIZON)
# The other two describe a walk that starts at 2, keeps this much of its position and is paid it.
KEPT = 0.5


class Simulator:
    def reset(self, seed=None):
        if seed is not None:
            self.system = logs.System(CHAIN, np.random.default_rng(seed))
        self.state = 0
        return self.state, {}

    def step(self, action):
        _, _, reward, self.state, *_ = self.system.step(self.state)
        return self.state, reward, False, False, {}


@cache
def law_of(walk):
    """The law, and how far a return may lie above the value that it gives."""
    if not walk:
        law = GridLaw(CHAIN)
        return law, law.error
    t = np.arange(HORIZON)
    weights = GAMMA**t * (1 - (KEPT * GAMMA) ** (HORIZON - t)) / (1 - KEPT * GAMMA)
    return stats.norm(2 * weights[0], np.linalg.norm(weights[1:])), 0.0


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    """A function from a family, a method and a question to the product's interval."""
    folder, system = tmp_path_factory.mktemp("data"), logs.System(CHAIN, np.random.default_rng(0))
    episodes = [system.episode(HORIZON) for _ in range(RUNS)]
    steps = [(s, r, t, cut) for episode in episodes for s, _, r, t, _, cut in episode]
    totals = [[sum(GAMMA**t * step[2] for t, step in enumerate(each))] for each in episodes]
    np.savez(folder / "linear.npz", phi=np.eye(2)[:, None], mu=MOVES, theta=[0, 1])
    models = {
        "chain": cases.config(CHAIN)["model"],
        "linear_mdp": {"kind": "linear_mdp", "path": folder / "linear.npz"},
        "gaussian": {
            "kind": "linear_gaussian",
            "dynamics": [[KEPT]],
            "noise_covariance": [[1]],
            "reward_linear": [1],
        },
        "log": {
            "kind": "log",
            "path": logs.write(
                folder / "log.csv", ("state", "reward", "next_state", "truncated"), steps
            ),
            "reward_range": [-3, 3],
            "rewards": "fixed",
            "states": [0, 1],
            "support": logs.write(folder / "pairs.csv", ("state", "next_state"), np.ndindex(2, 2)),
        },
        "returns": {"kind": "returns", "path": logs.write(folder / "runs.csv", ["return"], totals)},
    }
    walk = returnci.ContinuousSystem(
        lambda s, a: KEPT * s, lambda s, a: s, noise_std=1, low=-10, high=10, actions=[0],
        cells=20, start=2, drift_curvature=0, reward_curvature=0,
    )  # fmt: skip
    objects = {"continuous": (walk, "uniform"), "simulator": (Simulator(), lambda _: 0)}

    def interval(family, method, **question):
        question["horizon"] = HORIZON
        runs = {"trajectories": RUNS} if method == "order_statistics" else {}
        if family in objects:
            return returnci.interval(*objects[family], GAMMA, method=method, **runs, **question)
        config = {"model": models[family], "gamma": GAMMA, "methods": method, **question}
        if family not in ("log", "returns"):
            config["simulation"] = {"trajectories": 0} | runs
        if family != "returns":
            config["start"] = [2] if family == "gaussian" else 0
        return returnci.run(config).intervals[method]

    return interval


def test_no_method_is_missing_from_the_table():
    assert set(TABLE) == set(NAMES)


@pytest.mark.parametrize(("side", "delta"), [("both", 0.1), ("lower", 0.05), ("upper", 0.05)])
@pytest.mark.parametrize(
    ("method", "family", "ceiling"), [cell for cell in CELLS if not isinstance(cell[2], str)]
)
def test_a_method_covers_its_family_within_a_ceiling(answer, method, family, ceiling, side, delta):
    found = answer(family, method, side=side, delta=delta)
    law, error = law_of(family in ("gaussian", "continuous"))
    alpha = allowed = delta / 2 if side == "both" else delta
    if method == "order_statistics":
        # On one sample, the chance beyond the k-th of n runs has a Beta law whose mean is alpha.
        rank = round(alpha * (RUNS + 1))
        allowed = stats.beta.isf(1e-4, rank, RUNS + 1 - rank)
    under, over = law.cdf(found.low - error - 1e-9), 1 - law.cdf(found.high)
    assert under <= (1e-12 if side == "upper" else allowed)
    assert over <= (1e-12 if side == "lower" else allowed)
    assert found.method == method and found.about != "approximation"
    median, ratios = law.ppf(0.5), []
    if side != "upper":
        ratios.append((median - found.low) / (median - law.ppf(alpha)))
    if side != "lower":
        ratios.append((found.high - median) / (law.ppf(1 - alpha) - median))
    assert max(ratios) <= ceiling


@pytest.mark.parametrize(
    ("method", "family", "reason"), [cell for cell in CELLS if isinstance(cell[2], str)]
)
def test_a_method_guarantees_nothing_outside_its_families(answer, method, family, reason):
    if reason == GRID:
        assert answer(family, method).about == "approximation"
    else:
        with pytest.raises(returnci.NotApplicable, match=f"{method} does not apply"):
            answer(family, method)


@pytest.mark.parametrize(("side", "delta"), [("both", 0.2), ("lower", 0.1), ("upper", 0.1)])
def test_importance_on_a_log_with_propensities(tmp_path, side, delta):
    """The log's one step pays a normal reward around -0.5, or around 0 as the target's does."""
    rng = np.random.default_rng(0)
    aimed = rng.random(20_000) < 0.5
    columns = np.arange(20_000), rng.normal(aimed / 2 - 0.5), np.full(20_000, 0.5), aimed * 1
    header = ("episode", "reward", "propensity", "target_propensity", "terminated")
    rows = ([*row, 1] for row in zip(*(column.tolist() for column in columns), strict=True))
    model = {"kind": "log", "path": logs.write(tmp_path / "log.csv", header, rows)}
    found = returnci.run({"model": model, "gamma": 1, "side": side, "delta": delta}).best
    ends = {"lower": [-found.low], "upper": [found.high]}.get(side, [-found.low, found.high])
    assert all(1 <= end / stats.norm.isf(0.1) <= 1.3 for end in ends)
