"""The subject that `copies`, `scenarios` and drawn parameters make of a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.bounds.distribution import FROM_SAMPLES, about_a_part, independent
from returnci.bounds.known_law import KnownLaw
from returnci.config import parameters
from returnci.config.kind import Finite, Kind
from returnci.core import findings, limits, progress
from returnci.core.errors import InputError, NotApplicable, at_key, quote
from returnci.formats import portfolio_file
from returnci.formats.portfolio_file import Position
from returnci.law.portfolio import FEW_ROWS
from returnci.law.sums import Exposures, times
from returnci.model.expressions import Valuation, parse
from returnci.numerics.segments import Floats
from returnci.solver.rules import Terms
from returnci.systems.copies import FEW_CASES, Copies, fixed_rule
from returnci.systems.finite.batch_subject import alone, in_blocks, shown
from returnci.systems.finite.chain_subject import ChainSubject
from returnci.systems.finite.model import Model

_LISTED = 6  # Looks only: the most starts that a title lists.


def total(kind: Kind, terms: Terms, delta: float, copies: Any) -> KnownLaw:
    """`copies` is the config's: a count, counts by state, `poisson(...)` or a table."""
    cases, rates = terms.valuation, _rates(copies, terms.valuation)
    what = "scenarios and draws" if copies is None else "`copies`"
    terms.rule.refuse_tracking(what)
    positions, notes = _positions(kind, terms, copies)
    rows = sum(len(each.rows.counts) for each in positions)
    with _blaming(positions[0]):
        planner = _planner(kind, terms, positions[0].start, copies)
    terms = replace(terms, rule=(planner and fixed_rule(planner)) or terms.rule)
    held = []
    for position in positions:
        with _blaming(position):
            runs = _runs(kind, replace(terms, start=position.start), delta, rows, copies)
        if len(position.rows.counts):
            held.append((runs, position.rows))
    worded = [[shown(run) for run in runs] for runs, _ in held]
    first, count = worded[0][0], sum(int(rows.counts.sum()) for _, rows in held)
    exposed = any((rows.exposures != 1).any() for _, rows in held)
    if count == 1 and not (cases.varies or exposed or notes) and rates is None:
        return first
    said = [note for runs in worded for run in runs[:FEW_CASES] for note in run.notes]
    said += planner.notes if planner else ()
    said += findings.among([note for runs in worded for run in runs for note in run.notes])
    if len(positions) > 1:  # With one start alone, the others would seem to be out of reach.
        starts = dict.fromkeys((each.start for each in positions), 1 / len(positions))
        said = [*(planner.notes if planner else ()), *findings.among(said)]
        said = [note for note in said if getattr(note, "kind", None) != "stray_state"]
        said = [*kind.subject(replace(terms, start=starts).case(0), delta).notes, *said]
    titles = (planner or first).titles._replace(start=first.titles.start)
    if count > 1 or exposed or rates is not None:
        named = [(runs[0].titles.start, rows) for runs, (_, rows) in zip(worded, held, strict=True)]
        titles = titles._replace(start=_title(named, copies, exposed))
        whole = parameters.remarks(cases)
        said = [*whole, *about_a_part([note for note in said if note not in whole])]
    summed = "" if count == 1 else f"{count:,} runs"
    shared = _assumption(cases, summed if rates is None else "runs and their number")
    made = Copies
    if cases.draws:
        from returnci.samples.draws import DrawnSubject as made
    return made(
        *(held, cases, rates, getattr(first, "policy", None), first.gamma, first.horizon),
        first.about,
        # A summary prints the first assumption.
        (f"{shared} {first.assumptions[0]}".strip(), *first.assumptions[1:]),
        titles,
        tuple(dict.fromkeys([*notes, *said])),
    )


def _rates(copies: Any, cases: Valuation) -> Floats | None:
    """The mean number of runs in each case, if that number is random."""
    if not isinstance(copies, str):
        return None
    with at_key("copies", prefix=f"{quote(copies)} "):
        found = parse(copies).amount(cases)
        if found.family != "poisson" or np.any(found.shift != 0) or np.any(found.scale != 1):
            raise InputError("is not a number of runs. Write a count, or such as poisson(100).")
        (mean,) = found.arguments
        if np.max(mean) > limits.COPIES or np.any((mean > 0) & (mean < 1 / limits.FACTOR)):
            raise InputError(
                f"needs a mean of 0, or from {1 / limits.FACTOR:g} to {limits.COPIES:,}."
            )
    return np.broadcast_to(mean, cases.count).astype(float)


def _positions(kind: Kind, terms: Terms, copies: Any) -> tuple[list[Position], tuple[str, ...]]:
    def runs(start: Any, count: int, fault: Any) -> Position:
        return Position(start, times(count) if count else Exposures(*np.zeros((2, 0))), fault)

    if copies is None or isinstance(copies, int | str):
        return [runs(terms.start, copies if isinstance(copies, int) else 1, None)], ()
    if terms.start is not None:
        raise InputError("counts by state take the place of `start`. Remove `start`.", "copies")
    if not (kind.parametric or kind.recorded):
        raise InputError(
            f"kind {kind.kind} has no named states. Give one count, as in `copies: 500`.", "copies"
        )
    if not isinstance(copies, Mapping):
        return portfolio_file.read(copies)
    return [runs(*each, lambda why: InputError(why, "copies")) for each in copies.items()], ()


@contextmanager
def _blaming(position: Position) -> Iterator[None]:
    """Put a fault in the start down to the place in `copies` that gives it."""
    try:
        yield
    except InputError as error:
        if error.key[:1] != ("start",) or position.fault is None:
            raise
        raise position.fault(f"no run can start in {quote(position.start)}: {error}") from None


def _planner(kind: Kind, terms: Terms, start: Any, copies: Any) -> KnownLaw | None:
    """The averaged model under its best policy, if the cases must share one that it chooses.

    A policy that was chosen on the very draws that bound its return would void the guarantee.
    """
    if not (terms.valuation.varies and terms.rule.planned and _in_steps(kind)):
        return None
    assert isinstance(kind, Finite) and terms.independent
    own = replace(terms, start=start)
    model = kind.model(start, terms.gamma, terms.valuation)
    if not model.mdp.has_choice:
        return None
    if terms.valuation.draws:
        own = terms.independent()
        own = own if terms.start is not None else replace(own, start=start)
        _rates(copies, own.valuation)  # Its parameters count as used.
        model = kind.model(own.start, own.gamma, own.valuation)
    return Model(model.mdp, model.title).under(own)


def _in_steps(kind: Kind) -> bool:
    return isinstance(kind, Finite) and not kind.continuous


def _runs(kind: Kind, terms: Terms, delta: float, rows: int, copies: Any) -> Sequence[KnownLaw]:
    """One run in each case, or where that is faster and the model allows it, a batch of them."""
    cases = terms.valuation
    many = cases.draws > 0 or cases.count > FEW_CASES or cases.count * rows > FEW_ROWS
    singly = cases.count == 1 or cases.count * rows <= limits.SINGLE_LAWS
    if many and cases.varies and _in_steps(kind):
        assert isinstance(kind, Finite)
        model = kind.model(terms.start, terms.gamma, cases)
        if batch := model.batch(terms):
            averaged = _summable(model.under(terms), copies)
            assert isinstance(averaged, ChainSubject)
            # One by one, the case at fault is named, and states out of its reach do no harm.
            with suppress(*[NotApplicable] * singly):
                return [in_blocks(averaged, batch)]
    runs = []
    for index in progress.counted("scenarios or draws", cases.count):
        with _naming(cases, index):
            found = None if kind.recorded else kind.subject(terms.case(index), delta)
            runs.append(run := _summable(found, copies))
        if many and cases.count == 1 and isinstance(run, ChainSubject):
            return [alone(run)]
        if not singly:
            raise InputError(
                f"this model is computed once for each of {cases.count:,} scenarios or draws, "
                f"times {rows:,} for the distinct rows of `copies`, and the limit is "
                f"{limits.SINGLE_LAWS:,} times. Use fewer.",
                "draws" if cases.draws else "scenarios",
            )
    return runs


@contextmanager
def _naming(cases: Valuation, index: int) -> Iterator[None]:
    try:
        yield
    except NotApplicable as error:
        if not (where := cases.where(index, cases.sources)):
            raise
        raise NotApplicable(f"{error} This is so{where}.", *error.key) from None


def _summable(found: Any, copies: Any) -> KnownLaw:
    if isinstance(found, KnownLaw) and not found.no_sum:
        return found
    why = found.no_sum if isinstance(found, KnownLaw) else FROM_SAMPLES
    if copies is None:
        raise NotApplicable(f"this return cannot be averaged over scenarios or draws: {why}")
    raise NotApplicable(f"`copies` cannot add up this return: {why} Remove `copies`.", "copies")


def _title(starts: Sequence[tuple[str, Exposures]], copies: Any, exposed: bool) -> str:
    count = copies if isinstance(copies, str) else f"{sum(r.counts.sum() for _, r in starts):,.0f}"
    exposure = sum(rows.counts @ rows.exposures for _, rows in starts)
    title = f"{count} copies" + f" with exposures that sum to {exposure:,.12g}" * exposed
    if len(starts) == 1:
        return f"{title}, each with {starts[0][0]}"
    each = ", ".join(f"{rows.counts.sum():,.0f} from {start}" for start, rows in starts)
    return f"{title}: {each}" if len(starts) <= _LISTED else title


def _assumption(cases: Valuation, runs: str) -> str:
    """`runs` is empty if there is only one."""
    if not cases.varies:
        return independent(f"The {runs}") if runs else ""
    given = ["the scenarios have exactly the given weights"] * bool(cases.places)
    given += ["the parameters have exactly the given distributions"] * bool(cases.draws)
    held = f" and runs. Given those values, the {runs} are independent" if runs else ""
    return f"{' and '.join(given).capitalize()}, and one set of values holds for all steps{held}."
