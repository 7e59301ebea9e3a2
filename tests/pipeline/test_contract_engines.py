"""The contract of `sharp`, with each of its engines forced on in turn."""

import cases
import pytest
from forcing import FORCED
from oracle import Law, faults

from returnci.law.chainlaw import ChainLaw

CASE = cases.process(
    [(0, 0, 0.4, 1.3), (0, 1, 0.6, -0.4), (1, 0, 0.3, 2.9), (1, 1, 0.7, 0.6)], 0.9, 5
)


@pytest.mark.parametrize("force", FORCED)
@pytest.mark.parametrize("side", ["both", "lower"])
def test_each_engine_holds_and_reaches_the_tolerance(force, side, monkeypatch):
    monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
    case = force(CASE, monkeypatch)
    interval = cases.interval(case, side=side, delta=0.1)
    assert faults(Law(case, most_paths=200), interval, 0.1, side) == []
    assert not any("did not reach" in note for note in interval.notes)
