"""What is paid where the return has atoms, and where bounds become verdicts and text."""

import math
from dataclasses import replace
from fractions import Fraction

import cases
import numpy as np
import pytest
from known import EPS, coin, problem, process, walk
from oracle import Law
from scipy.optimize import minimize_scalar

from returnci.checks import known_environment
from returnci.core.results import Interval, Range
from returnci.core.settings import Question
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Atoms, Envelope
from returnci.numerics import elimination
from returnci.numerics.work import Work
from returnci.output import text

ASKED = Question(0.05)
ENDING = [(0, 0, 0.5, 1), (0, "end", 0.5, 0)]


@pytest.mark.parametrize(
    ("case", "negligible"),
    [
        (cases.single([0, 1], [0.5, 0.5], 1, 20), 0.1),
        (cases.process(ENDING, 1, 12), 0.1),
        (cases.process(ENDING, 1, math.inf), 0.1),
        (cases.single([0.1, 0.7], [0.3, 0.7], 0.9, 4), 0),
        (cases.single([5, *(1 + 4 * EPS * np.arange(15))], [1 / 16] * 16, 1, 2), 0),
    ],
    ids=["faint", "cut", "cut and endless", "rounded", "merged"],
)
@pytest.mark.pays(
    "atoms: negligible runs",
    "atoms: the rest of a cut run",
    "atoms: rounding of sums",
    "atoms: merged ends",
    "atoms: rounding of the mass",
)
def test_listed_atoms_enclose_the_exact_law(case, negligible):
    law, atoms = Law(case), problem(case).law.atoms(negligible, Work(1e9))
    assert atoms.error >= 8 * EPS * min(case.horizon, 4)
    for sign in (-1, 1):
        found = atoms.envelope(sign)
        for at, most in zip(found.at_high.tolist(), found.high.tolist(), strict=True):
            assert law.surely(lambda x, at=at, sign=sign: sign * x > at) <= most
        for at, least in zip(found.at_low.tolist(), found.low.tolist(), strict=True):
            assert law.possibly(lambda x, at=at, sign=sign: sign * x >= at) >= least


@pytest.mark.pays("atoms: loops that pay nothing")
def test_skipped_steps_pay_for_the_error_of_their_chances(monkeypatch):
    """A run waits too long to be followed, and then takes 3 payments."""
    rows = [(0, 0, 1 - 1e-6, 0), (0, 1, 1e-6, 1), (1, 2, 0.5, 1), (1, 2, 0.5, 2)]
    rows += [(2, "end", 0.5, 1), (2, "end", 0.5, 2)]
    opened = elimination.without_free_loops
    monkeypatch.setattr(
        elimination, "without_free_loops", lambda *given: replace(opened(*given), error=1e-3)
    )
    assert process(rows, 1, math.inf).law.atoms(1e-18, Work(1e7)).error >= 1.001**3 - 1


@pytest.mark.pays("atoms: the error of the mass", "atoms: underflow of the mass")
def test_atoms_pay_for_the_error_and_the_underflow_of_their_mass():
    places = np.array([0.0, 1, 2])
    found = Atoms(places, places, np.array([0.5, 0.5, 1e-300]), 0.25).envelope(1)
    low, high = found.tail(np.array([0.5, 1.5, 2.5]), strict=True)
    assert (low[0], high[0]) == (0.375, 0.625)
    assert low[1] == 0 and high[2] > 0


@pytest.mark.pays("atoms: rounding of Chernoff's end")
def test_chernoffs_end_from_atoms_is_rounded_up():
    """So far from 0, floats hold only whole numbers."""
    places = 2.0**52 + np.array([0, 64])
    atoms = Atoms(places, places, np.array([0.999, 0.001]), 0.0)
    for alpha in (0.02, 0.05, 0.1, 0.2, 0.3):
        best = minimize_scalar(
            lambda t, a=alpha: math.log((0.999 + 0.001 * math.exp(64 * t)) / a) / t,
            bounds=(0.01, 1),
        )
        assert best.fun <= atoms.chernoff(1, alpha) - 2.0**52 <= best.fun + 10


def test_a_step_function_is_read_on_the_safe_side_of_each_step():
    """That of a fair coin on 0 and 1."""
    places = np.array([0.0, 1])
    found = Envelope.of(places, np.array([0.5, 0]), places, np.array([1, 0.5]))
    assert found.quantile(0.5) == Range(0, 0)
    assert np.array(found.tail(places, strict=True)).tolist() == [[0.5, 0]] * 2
    assert np.array(found.tail(places, strict=False)).tolist() == [[1, 0.5]] * 2
    near = Envelope.of(np.array([0, 1.9]), found.high[1:], np.array([-0.9, 1]), found.low[:-1])
    on_lattice = near.on_lattice(1.0)
    assert on_lattice.at_high[1:].tolist() == on_lattice.at_low[:-1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("rewards", "gamma", "unit"),
    [([0, 3], 1, 1), ([0.75, 2], 1, 0.25), ([0, 1], 0.5, None), ([1, 1 + 1e-9], 1, None)],
)
def test_only_a_return_on_a_lattice_is_given_one(rewards, gamma, unit):
    assert coin(rewards, gamma, 3).law.unit == unit


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("x", [1, 1.25, 1.75, 2])
def test_a_threshold_on_a_lattice_keeps_its_event(sign, x):
    found, _ = coin([0, 1], 1, 3).cdf(ASKED).probability(sign, x)
    exact = sum(math.comb(3, k) / 8 for k in range(4) if sign * k > sign * x)
    assert found.low <= exact <= found.high <= found.low + 1e-12


def test_a_threshold_is_not_moved_where_floats_hold_no_half_unit():
    x = 2.0**52 + 1
    assert x <= coin([0, 1], 1, 3).cdf(ASKED)._between_returns(1, x) < x + 1


@pytest.mark.parametrize("rare", [4e-17, 7e-17])
@pytest.mark.pays(
    "envelope: rounding of a complement, below", "envelope: rounding of a complement, above"
)
def test_the_complement_of_the_other_tail_is_strict_and_rounded_outward(rare):
    case = cases.single([0.1, 0.7], [1, rare], 1, 1)
    known = problem(case).cdf(ASKED)
    assert known.atoms is not None
    for x in (0.1, 0.5):
        low, high = (bound.item() for bound in known.beyond(-1, np.array([x])))
        assert low <= Law(case).surely(lambda value, x=x: value < x) <= high


@pytest.mark.pays("audit: the union of two misses")
def test_an_audit_adds_both_misses():
    judged = known_environment.judged
    assert judged(Range(0, 0.03), Range(0, 0.03), 0.05)[0] == "undecided"
    assert judged(Range(0.01, 0.02), Range(0.01, 0.02), 0.05)[0] == "holds"
    for below, above in np.random.default_rng(0).uniform(0, 0.05, (20, 2)).tolist():
        _, found = judged(Range(below, below), Range(above, above), 0.05)
        assert found.low <= 1 - Fraction(below) - Fraction(above) <= found.high <= found.low + EPS
    assert judged(Range(0.125, 0.25), Range(0, 0.5), 0.05) == ("fails", Range(0.25, 0.875))


def test_a_miss_too_rare_to_refine_is_still_counted(monkeypatch):
    monkeypatch.setattr(ChainLaw, "atoms", lambda *_: None)
    below, above = known_environment.misses(coin([-1, 1], 1, 100), ASKED, Range(-60, 34))
    assert below.low <= sum(p for x, p in walk(100).items() if x < -60) <= below.high < 2.5e-5
    assert above.low <= sum(p for x, p in walk(100).items() if x > 34) <= above.high


def test_only_an_end_beyond_the_environments_own_is_capped_at_alpha():
    own, unknown = Interval(-1, 1, "sharp", "model", ()), Range(0, 0.5)
    assert known_environment.tightened((unknown, unknown), Range(-2, 0), own, ASKED) == (
        Range(0, 0.025),
        unknown,
    )


def test_the_correction_gives_no_value_to_a_run_that_has_ended():
    subject = process([(0, 0, 0.25, -1), (0, 0, 0.25, 1), (0, "end", 0.5, 0)], 1, math.inf)
    found = known_environment.residual_form(subject, ASKED, np.full(2, 100.0))
    assert found.low <= -1 and found.high >= 1  # Each is reached by more than a quarter of runs.


@pytest.mark.parametrize("near", [1e-9, -1e-9])
@pytest.mark.pays("text: rounding down")
@pytest.mark.pays("text: rounding up")
@pytest.mark.pays("text: rounding of the confidence")
def test_every_printed_bound_is_rounded_to_its_safe_side(near):
    """Rounding to nearest would print each of these as a round number."""
    low, high = 0.25 + near, 0.75 - near
    shown = text.ends(Range(low, high))
    assert float(shown[0]) <= low and high <= float(shown[1])
    _, _, least, _, most = text.chance(low, high).split()
    assert float(least) <= low and high <= float(most)
    interval = Interval(low, 9, "sharp", "model", (), inner_low=high)
    assert text.exact_ends(interval) == f"the floor is between {shown[0]} and {shown[1]}"
    assert float(text.share(low).rstrip("%")) <= 100 * low
    assert text.confidence(0.05 + 1e-14) == "94.99999999%"
