"""No end, inner end or probability is false on hostile chains. `make soundness` checks more."""

import os
from fractions import Fraction

import cases
import numpy as np
import pytest
from oracle import Law, faults

import returnci
from returnci.law.chainlaw import ChainLaw

CHAINS = int(os.environ.get("CHAINS", "120"))


@pytest.mark.parametrize("seed", range(CHAINS))
def test_every_claim_holds_with_and_without_the_atoms(seed, monkeypatch):
    case, rng = cases.hostile(seed), np.random.default_rng([1, seed])
    law = Law(case, most_paths=300)
    delta = float(rng.choice([0.9, 0.5, 0.25, 0.05, 0.05, 1e-3, 1e-6, 1e-9, 1e-12]))
    side = str(rng.choice(["both", "both", "lower", "upper"]))
    atoms = [float(law.atoms[i][0]) for i in rng.integers(len(law.atoms), size=3)]
    points = [x for x in (atoms[0], (atoms[1] + atoms[2]) / 2) if np.isfinite(x)]
    config = cases.config(case, delta=delta, side=side, thresholds=points, budget=0.01)

    for _ in range(2):
        report = returnci.run(config)
        for name, interval in report.intervals.items():
            assert faults(law, interval, delta, side) == [], name
        sharp = report.intervals["sharp"]
        for wider in (report.range, report.intervals.get("chernoff", report.range)):
            assert wider.low <= sharp.low <= sharp.high <= wider.high
        # Another method can win only by lying between one of sharp's ends and its inner end.
        assert report.best == sharp or report.best.low > sharp.low or report.best.high < sharp.high
        for each in report.thresholds:
            limit = Fraction(each.threshold)
            assert each.low <= law.possibly(limit.__gt__)
            assert each.high >= law.surely(limit.__gt__)
        monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
