"""A quantile that is finite gets an answer, even where a rare run pays for ever."""

import math

import cases
import numpy as np
import pytest
from scipy.stats import nbinom

import returnci
from returnci.law import choice
from returnci.law.tail import Tail
from returnci.law.traps import TrappedLaw

TRAP = [(0, "end", 0.99, 1), (0, 1, 0.01, 1), (1, 1, 1, 1)]


def run(rows, **keys):
    return returnci.run(cases.config(cases.process(rows, 1, math.inf), **keys))


def test_the_mean_is_infinite_and_the_ceiling_is_not():
    report = run(TRAP, side="upper", quantiles=[0.5, 0.999])
    assert (report.best.inner_high, report.best.high, report.mean) == (1, 1, math.inf)
    assert [each.high for each in report.quantiles] == [1, math.inf]
    assert any("With probability 0.01 a run never ends" in note for note in report.notes)


@pytest.mark.parametrize("keys", [{"side": "upper", "delta": 0.005}, {"delta": 0.015}])
def test_an_infinite_end_is_refused(keys):
    with pytest.raises(returnci.NotApplicable, match=r"with probability 0\.01 a run goes on"):
        run(TRAP, **keys)


def test_a_trap_that_both_gains_and_loses_is_refused():
    with pytest.raises(returnci.NotApplicable, match="the return diverges: under this policy"):
        run([*TRAP[:2], (1, 1, 0.5, 1), (1, 1, 0.5, -1)])


@pytest.mark.parametrize("way", [-1, 1])
@pytest.mark.parametrize("engine", ["solves", "grid"])
@pytest.mark.pays("solves: the trapped runs")
def test_a_trap_counts_in_its_own_tail(way, engine, monkeypatch):
    """A run is trapped at once with chance 0.02. If not, it earns a negative binomial count."""
    monkeypatch.setattr(TrappedLaw, "atoms", lambda *_: None)
    if engine == "solves":
        monkeypatch.setattr(choice, "engines", lambda *_: [])
    else:
        monkeypatch.setattr(Tail, "price", lambda *_: math.inf)
    rows = [(0, 1, 0.98, -1), (0, 9, 0.02, 0), (9, 9, 1, way)]
    rows += [(1, 1, 0.5, 1), (1, 2, 0.5, 0), (2, 2, 0.5, 1), (2, "end", 0.5, 0)]
    best = run(rows, methods="sharp", delta=0.046).best
    low = nbinom.ppf((0.023 - 0.02 * (way < 0)) / 0.98, 2, 0.5) - 1
    high = nbinom.isf((0.023 - 0.02 * (way > 0)) / 0.98, 2, 0.5) - 1
    assert (best.low, best.inner_low, best.inner_high, best.high) == (low, low, high, high)


def test_a_heavy_tail_away_from_the_trap_has_no_variance_to_bound_it_by():
    rows = [["a", "end", 99, "-lomax(shape=1.5, scale=1)"], ["a", "trap", 1, 0]]
    model = {"kind": "rates", "rows": rows, "rewards": {"trap": 1}, "terminal": ["end"]}
    tails = returnci.distribution({"model": model, "start": "a", "gamma": 1}).tails
    x, chance = 1e8 - 1, 0.99e-12
    assert tails.overshoot(-1, np.array([x]), np.array([chance])) >= 2 * (1 + x) * chance
