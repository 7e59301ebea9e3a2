"""Ends at almost the exact quantiles, with inner ends that prove how near they are."""

import math

from returnci.bounds.azuma import azuma
from returnci.bounds.chernoff import ROUNDING
from returnci.bounds.freedman import freedman
from returnci.bounds.problem import Problem, Question, Subject
from returnci.errors import NotApplicable
from returnci.law.distribution import SIGNS
from returnci.results import Interval, Range

# Probabilities below about 1e-250 are lost to underflow, and are added back as a bound.
LEAST_DELTA = 1e-200
_ONE_VALUE = 1e-11


def check_delta(delta: float) -> None:
    if delta < LEAST_DELTA:
        raise NotApplicable(
            f"rounding would swamp a delta of {delta:g}. Use one of at least {LEAST_DELTA:g}.",
            "delta",
        )


def sharp(problem: Subject, question: Question) -> Interval:
    check_delta(question.delta)
    distribution, asked = problem.distribution(question), SIGNS[question.side]
    found = distribution.quantiles(question.side)
    low, high = found.lower.low, found.upper.high
    if not found.met or math.isclose(low, high, rel_tol=1e-6):
        # With little work done, or with no randomness, the paper's ends can be tighter.
        for paper in fallbacks(problem, question):
            low, high = max(low, paper.low), min(high, paper.high)
    ends = {
        -1: Range(low, min(found.lower.high, high)),
        1: Range(max(found.upper.low, low), high),
    }
    notes = [note for sign in asked if (note := _atom_note(problem, question, sign, ends[sign]))]
    if not found.met:
        gap = min(high - low, sum(ends[sign].high - ends[sign].low for sign in asked))
        notes.append(
            f"sharp holds, but did not reach the tolerance: it may be wider than exact by up to "
            f"{gap * 1.005:.3g}. {shortfall(problem, question)}"
        )
    return problem.interval(
        "sharp",
        question,
        Range(low, high),
        (ROUNDING,),
        inner_low=ends[-1].high if -1 in asked else None,
        inner_high=ends[1].low if 1 in asked else None,
        notes=tuple(notes),
    )


def fallbacks(problem: Subject, question: Question) -> list[Interval | Range]:
    """Ends that cost no more than a solve."""
    if not isinstance(problem, Problem):
        return [problem.rough_ends(question)]
    return [azuma(problem, question), freedman(problem, question)]


def shortfall(problem: Subject, question: Question) -> str:
    """Why refining stopped, and what would help."""
    distribution = problem.distribution(question)
    if distribution.atoms is not None:
        return "The law is known exactly, and only rounding leaves this open."
    if distribution.out_of_work:
        return f"The work budget ran out; ask for more with `budget: {10 * question.budget:g}`."
    return "More work would not help: an atom, or rounding, is in the way."


def _atom_note(problem: Subject, question: Question, sign: int, end: Range) -> str | None:
    """Say when an end cannot move, because the return so often takes that very value."""
    atoms, possible = problem.distribution(question).atoms, problem.range
    value, extreme = (end.low, possible.low) if sign < 0 else (end.high, possible.high)
    blur, chance = end.high - end.low, 0.0
    if atoms is not None and len(atoms.mass) > 1 and blur <= _ONE_VALUE * abs(value) < math.inf:
        chance = atoms.mass_within(Range(end.low - blur, end.high + blur))
    elif atoms is None and value == extreme and math.isfinite(value):
        blur, chance = abs(value), problem.law.chance_of_extreme(sign)
    if chance <= question.alpha:
        return None
    name, shown = "floor" if sign < 0 else "ceiling", f"{value + 0.0:.7g}"
    likelihood = f"{chance:.{max(3, math.ceil(1 - math.log10(max(1 - chance, 1e-9))))}g}"
    if blur == 0 and float(shown) == value:
        return f"The {name} is {shown}: the return is {shown} with probability {likelihood}."
    return (
        f"An atom sets the {name}: the return is {shown}, to rounding, "
        f"with probability about {likelihood}."
    )
