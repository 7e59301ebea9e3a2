"""The question's quantiles, the CVaR that a summary shows unasked, and the envelopes as a table."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from returnci.bounds import risk
from returnci.bounds.known_law import KnownLaw
from returnci.bounds.tails import Tails
from returnci.core.errors import NotApplicable, listing
from returnci.core.question import Question
from returnci.core.results import Columns, Details, Quantile, Worst

_FEWEST_TURNS = 3  # Speed and width only: a bound may spend one such part of the work that is left.
_UNASKED_SHARE = 0.05  # The same: the share of a budget for the CVaR that nobody asked for.
_UNASKED_COST = 3e8  # The same: it gets none where a pass over the run takes more operations.
_ROWS = 500  # Looks only: the table has about so many rows for each half of the law.


def quantiles(tails: Tails, question: Question) -> tuple[tuple[Quantile, ...], list[str]]:
    """All share one budget, from the median outward. Notes name those that stay loose."""
    levels = sorted(set(question.quantiles), key=lambda level: (abs(level - 0.5), level))
    tasks: dict[tuple[str, float], Callable[..., risk.Bounded]] = {}
    for level in levels:
        tasks["quantile", level] = partial(risk.quantile, tails, level, question.tolerance)
        tasks["CVaR", level] = partial(risk.cvar, tails, *risk.tail_of(level), question.tolerance)
    starved: dict[tuple[str, float], bool] = {}
    left = 2.0  # Each of the two tails has a whole share.
    for key, task in tasks.items():
        tails.allow(min(1.0, left / min(_FEWEST_TURNS, len(tasks) - len(starved))))
        starved[key] = task().starved
        left = max(0.0, left - tails.spent)
    # What was learned for one serves the others.
    found = {key: replace(task(refine=False), starved=starved[key]) for key, task in tasks.items()}
    results = tuple(
        Quantile(level, each.low, each.high, found["CVaR", level].bounds, tails.about)
        for level in question.quantiles
        for each in [found["quantile", level].bounds]
    )
    return results, _notes(tails, found)


def _notes(tails: Tails, found: dict[tuple[str, float], risk.Bounded]) -> list[str]:
    groups: dict[tuple[str, bool, bool], list[float]] = {}
    for (name, level), each in found.items():
        if not each.met:
            missing = math.isinf(each.bounds.high - each.bounds.low)
            groups.setdefault((name, missing, each.starved), []).append(level)
    notes = []
    for (name, missing, starved), levels in groups.items():
        where = f"the {name} at level {listing(sorted(levels))}"
        fault = (
            f"A bound on {where} is missing: nothing limits the return that far out."
            if missing
            else f"The bounds on {where} hold, but did not reach the tolerance."
        )
        notes.append(f"{fault} {tails.shortfall(starved)}")
    return notes


def with_the_tails(
    details: Details,
    tails: Tails | None,
    subject: KnownLaw,
    question: Question,
    methods: Collection[str],
) -> Details:
    """Add the bad side's CVaR and the envelopes, if a method has worked the tails out."""
    if tails is None and {"sharp", "continuous"}.isdisjoint(methods):
        return details
    try:
        if tails is None:
            tails = (
                subject.tails(question)
                if "continuous" in methods or not subject.gridded
                else KnownLaw.tails(subject, question)
            )
        found, table = _worst(tails, subject, question), _envelopes(tails)
    except NotApplicable:  # Nobody asked, and the methods have given the reason.
        return details
    return replace(details, worst=found, tables={**details.tables, "envelopes": table})


def _worst(tails: Tails, subject: KnownLaw, question: Question) -> Worst:
    """The mean of the worst delta of runs, from what the intervals left and a little more work."""
    sign = question.bad_sign
    tails.allow(_UNASKED_SHARE)
    cheap = subject.step_cost * subject.last_step_shown(question) <= _UNASKED_COST * question.budget
    found = risk.cvar(tails, sign, question.delta, 2 * question.tolerance, refine=cheap)
    return Worst(sign, question.delta, found.bounds, found.met, tails.about)


def _envelopes(tails: Tails) -> Columns:
    """low <= P(R <= x) <= high, at points that crowd toward both tails."""
    levels = np.union1d(np.linspace(0, 0.5, _ROWS // 2), np.geomspace(1e-9, 0.5, _ROWS // 2))
    x = np.unique([sign * tails.envelope(sign).quantiles(levels)[1] for sign in (-1, 1)])
    x = x[np.isfinite(x)]
    low, high = tails.envelope(-1).tail(-x, strict=False)
    columns = {"x": x, "low": low + 0.0, "high": high}
    return {
        **{name: each.tolist() for name, each in columns.items()},
        "about": [tails.about] * len(x),
    }
