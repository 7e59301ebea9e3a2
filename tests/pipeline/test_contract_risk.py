"""Quantiles, CVaR and copies against enumeration. `make soundness` checks more chains."""

import math
import os
from dataclasses import replace
from fractions import Fraction

import cases
import numpy as np
import oracle
import pytest
import risk_oracle

import returnci
from returnci.core.results import Range
from returnci.law.chainlaw import ChainLaw

CHAINS = int(os.environ.get("CHAINS", "10"))
LEVELS = [1e-9, 1e-4, 0.01, 0.05, 0.25, 0.5, 0.75, 0.9, 0.999, 1 - 1e-7]


def twice(config, monkeypatch):
    """The report with the atoms, and then from the transform alone."""
    yield returnci.run(config)
    monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
    yield returnci.run(config)


@pytest.mark.parametrize("seed", range(CHAINS))
def test_quantiles_and_cvar_hold_on_hostile_chains(seed, monkeypatch):
    case, rng = cases.hostile(seed), np.random.default_rng([2, seed])
    law, levels = oracle.Law(case, most_paths=100), rng.choice(LEVELS, 2).tolist()
    config = cases.config(case, quantiles=levels, budget=0.005, methods=["sharp"])
    for report in twice(config, monkeypatch):
        assert [each.level for each in report.quantiles] == levels
        assert risk_oracle.faults(law, report.quantiles) == []


@pytest.mark.parametrize("seed", range(CHAINS))
def test_every_claim_about_copies_holds_on_hostile_chains(seed, monkeypatch):
    case, rng = cases.hostile(seed), np.random.default_rng([3, seed])
    case = replace(case, horizon=min(case.horizon, 2))
    states = sorted(case.policy)
    if seed % 2:
        starts = rng.choice(states, 3).tolist()
        laws = [oracle.Law(replace(case, start={state: 1.0})) for state in starts]
        keys = {"start": None, "copies": {state: starts.count(state) for state in starts}}
    else:
        laws = [oracle.Law(case)] * (2 if len(case.start) > 1 else 3)
        keys = {"copies": len(laws)}
    law, delta = risk_oracle.summed(laws), float(rng.choice([0.5, 0.05, 1e-3, 1e-8]))
    point = float(law.atoms[rng.integers(len(law.atoms))][0])
    keys |= {"delta": delta, "thresholds": [point], "quantiles": [float(rng.choice(LEVELS))]}
    for report in twice(cases.config(case, budget=0.005, **keys), monkeypatch):
        for interval in report.intervals.values():
            assert oracle.faults(law, interval, delta, "both") == []
        assert risk_oracle.faults(law, report.quantiles) == []
        (chance,) = report.thresholds
        assert chance.low <= law.surely(Fraction(point).__gt__) <= chance.high
        assert all(report.range.low <= x <= report.range.high for x, _, _ in law.atoms)


def test_the_check_catches_a_bound_that_is_slightly_off():
    case = cases.single([0, 1], [0.7, 0.3], 1, 20)
    law, (found,) = oracle.Law(case), returnci.run(cases.config(case, quantiles=[0.1])).quantiles
    assert risk_oracle.faults(law, [found]) == []
    moved = replace(found, low=found.low + 1e-9, cvar=Range(-math.inf, found.cvar.high - 1e-9))
    assert risk_oracle.faults(law, [moved]) == [("quantile", 0.1), ("cvar", 0.1)]
