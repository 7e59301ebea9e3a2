"""The whole report on totals of one sign, whichever engine answers, against exact fractions."""

import math
from fractions import Fraction

import budgets
import cases
import pytest

import returnci
from returnci.law import choice


@pytest.mark.parametrize("amounts", [[0.05, 0.15], [1, 2**0.5]])
@pytest.mark.parametrize("seed", range(3))
def test_every_claim_on_a_total_of_one_sign_holds(seed, amounts, monkeypatch):
    monkeypatch.setattr(choice, "_SMALL", 0)
    rows = budgets.model(seed, 1, amounts)
    rows = [(s, 0, after, p / 2, r) for s, _, after, p, r in rows]
    rows += [(s, 0, "end", 0.5, amounts[1]) for s in dict.fromkeys(row[0] for row in rows)]
    case, x = cases.process([(s, *rest) for s, _, *rest in rows], 1, math.inf), 2.2 * amounts[1]
    report = returnci.run(cases.config(case, side="upper", thresholds=[x]))
    sharp, (below,) = report.intervals["sharp"], report.thresholds
    assert budgets.least_chance(rows, Fraction(sharp.high).__lt__, 1, 0) <= 0.05
    assert budgets.least_chance(rows, Fraction(sharp.inner_high).__le__, 1, 0) > 0.05
    assert sharp.high - sharp.inner_high <= 0.01 * (sharp.high - sharp.low)
    assert below.low <= budgets.least_chance(rows, Fraction(x).__le__, 0, 1) <= below.high
