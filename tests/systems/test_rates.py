"""Returns in continuous time, against closed forms and an oracle."""

import math
import os

import numpy as np
import pytest

import returnci
from tests import rate_oracle

FULL = "RETURNCI_RATE_MODELS" in os.environ


def config(rows, rewards=None, model=(), **keys):
    given = {"kind": "rates", "rows": rows, "rewards": rewards, **dict(model)}
    return {"model": given, "gamma": 1, "simulation": {"trajectories": 0}, **keys}


def holds(found, exact, within, digits=1e-7):
    slack = digits * abs(exact)
    return found.low - slack <= exact <= found.high + slack and found.high - found.low <= within


@pytest.mark.parametrize(
    ("fails", "repair", "mean", "high", "cvar", "far"),
    [
        (0.001, 0.1, 86.634644, 161.790706, 186.96449, 218.695969),
        (0.001, 2, 4.377561, 8.197048, 9.48248, 11.103611),
        (0.0001, 0.25, 3.501, 14.492246, 19.92828, 26.947343),
    ],
)
def test_downtime_in_a_year(fails, repair, mean, high, cvar, far):
    rows = [["up", "down", fails], ["down", "up", repair]]
    law = returnci.distribution(config(rows, {"down": 1}, horizon=8760))
    assert law.mean == pytest.approx(mean, rel=1e-6)
    assert holds(law.quantile(0.95), high, high / 100)
    assert holds(law.cvar(0.95), cvar, cvar / 100, 1e-6)
    assert holds(law.quantile(0.995), far, far / 100)


def test_a_disability_annuity():
    rows = [["active", "ill", 0.02], ["active", "dead", 0.01], ["ill", "dead", 0.05]]
    keys = {"gamma": math.exp(-0.04), "horizon": 20}
    law = returnci.distribution(config(rows, {"ill": 1}, {"terminal": ["dead"]}, **keys))
    assert law.mean == pytest.approx(1.4884437176, rel=1e-9)
    assert holds(law.quantile(0.95), 9.1141563, 0.092)
    assert holds(law.cvar(0.95), 11.178078, 0.112)
    assert holds(law.quantile(0.995), 13.1233439, 0.132)
    assert (law.quantile(0.699).low, law.quantile(0.699).high) == (0, 0)


def test_racing_jumps_keep_their_own_rewards():
    rows = [[0, 1, 2, 10], [0, 1, 3, 0], [0, 0, 5, 1], [1, 2, 4]]
    law = returnci.distribution(config(rows, model={"terminal": [2]}))
    assert law.mean == pytest.approx(5) and holds(law.quantile(0.95), 13, 0)


def violations(model, report, rng):
    """The ends and inner ends that the oracle refutes."""
    found = report.intervals["sharp"]
    width = max(found.high - found.low, 1e-7 * abs(found.high), 1e-12)
    if math.isinf(width):
        return []
    noise = width / (4_000 if FULL else 500)
    ends = np.array([found.low, found.inner_low, found.inner_high, found.high])
    ways = np.array([-1, 1, -1, 1])
    above, unsure = rate_oracle.above(model, ends + 4 * noise * ways, width, noise, rng)
    excess = ways * (above - [0.975, 0.975, 0.025, 0.025])
    return ends[excess > 4e-5 + 3 * unsure].tolist()


def within_tolerance(found):
    gap = (found.inner_low - found.low) + (found.high - found.inner_high)
    return (
        gap <= max(0.01 * (found.inner_high - found.inner_low), 1e-9 * abs(found.high)) < math.inf
    )


def test_drawn_models_over_eight_orders_of_magnitude():
    seeds = range(int(os.environ["RETURNCI_RATE_MODELS"])) if FULL else (0, 1, 2, 3, 4, 7)
    false, loose = [], []
    for seed in seeds:
        model = rate_oracle.drawn(seed)
        report = returnci.run(model.config(methods=["sharp"]))
        false += [(seed, end) for end in violations(model, report, np.random.default_rng(seed))]
        loose += [] if within_tolerance(report.best) else [seed]
    print(f"{len(seeds)} models, false: {false}, loose: {loose}")
    assert false == [] and len(loose) <= 0.03 * len(seeds)


def test_the_oracle_refutes_an_interval_that_is_a_little_too_short():
    model = rate_oracle.Rates([(0, 1, 1.0, 0.0)], [1.0, 0.0], math.inf)
    found = returnci.run(model.config(methods=["sharp"], delta=0.054))
    assert found.best.high in violations(model, found, np.random.default_rng(0))
