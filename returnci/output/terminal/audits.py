"""An audit, for the terminal."""

import math
from collections.abc import Sequence
from fractions import Fraction

from returnci.core.fit_results import Audit, Profile
from returnci.core.results import Interval, Range
from returnci.output import headline, text
from returnci.output.terminal.summary import Page


def percent(coverage: Range, delta: float) -> tuple[str, str]:
    """Both ends rounded outward, with the digits to tell them from 1 - delta."""
    places = min(12, max(2, math.ceil(-math.log10(delta))))
    scale = 10**places
    low, high = (100 * scale * Fraction(repr(end)) for end in (coverage.low, coverage.high))
    return f"{math.floor(low) / scale:.{places}f}", f"{math.ceil(high) / scale:.{places}f}"


def _rows(audit: Audit) -> list[Interval | Range]:
    shown = (audit.model_interval, audit.environment.interval, audit.corrected)
    return [each for each in shown if each is not None]


def _verdict(audit: Audit) -> str:
    claimed = audit.model_interval
    low, high = text.ends(claimed, _rows(audit))
    claim = {
        "both": f"interval, {low} to {high},",
        "lower": f"floor, {low},",
        "upper": f"ceiling, {high},",
    }[audit.setting.side]
    subject = f"model's {text.confidence(audit.delta)} {claim}"
    where = "the approximate environment" if audit.about == "approximation" else "the environment"
    opening = {
        "holds": f"Holds: the {subject} holds in {where}",
        "fails": f"Fails: the {subject} does not hold in {where}",
        "undecided": f"Undecided: the {subject} may or may not hold in {where}",
    }[audit.verdict]
    least, most = percent(audit.coverage, audit.delta)
    doubt = (
        ""
        if audit.doubt is None
        else f" (with {text.confidence(float(f'{audit.doubt:.6g}'))} confidence)"
    )
    found = f"{opening}, where it covers between {least}% and {most}% of runs{doubt}."
    possible, shown = claimed._possible or headline.UNBOUNDED, {"floor": low, "ceiling": high}
    remarks = headline.remarks(audit.setting, claimed, possible, shown)
    return " ".join([found, "In the model:", *remarks]) if remarks else found


def _column(name: str, side: Profile, among: Sequence[Interval | Range]) -> list[str]:
    numbers = (side.mean, side.std, side.K, side.sigma)
    return [
        name,
        *(text.ends(side.interval, among) if side.interval else "--"),
        *map(text.number, numbers),
    ]


def _value_error(audit: Audit) -> str:
    parts = [] if audit.value_error is None else [text.number(audit.value_error)]
    if bounds := audit.value_error_bounds:
        source = "the PVE residuals" if audit.residuals else "the log"
        parts.append(f"between {text.down(bounds.low)} and {text.up(bounds.high)} by {source}")
    if audit.pinsker_bound is not None and audit.pinsker_bound < math.inf:
        parts.append(f"Pinsker's bound is {text.up(audit.pinsker_bound)}")
    return "; ".join(parts)


def show(audit: Audit) -> None:
    page, setting = Page(), audit.setting
    page.headline(_verdict(audit), audit.notes)
    if audit.corrected:
        possible = audit.corrected._possible or headline.UNBOUNDED
        answer = headline.answer(setting, audit.corrected, possible, _rows(audit))
        page.prose(answer, label="Corrected: ")
    page.line()
    header = ["", "low", "high", "mean", "std", "K", "sigma"]
    rows: list[Sequence[str]] = [header, _column("model", audit.model, _rows(audit))]
    rows.append(_column("environment", audit.environment, _rows(audit)))
    if audit.corrected:
        rows.append(["corrected", *text.ends(audit.corrected, _rows(audit)), *"----"])
    page.table(rows)
    page.line()
    if audit.residuals:
        found = [(str(r.order), text.number(r.ve), text.number(r.pve)) for r in audit.residuals]
        page.table([("order", "VE residual", "PVE residual"), *found])
        page.line()
    ruled_out = "infinite: the model rules out a move that the environment makes"
    page.facts(
        {
            "Values": f"largest error {found_error}"
            if (found_error := _value_error(audit))
            else "",
            "KL": ""
            if audit.kl is None
            else ruled_out
            if audit.kl == math.inf
            else text.number(audit.kl),
            "Regret": ""
            if audit.regret is None
            else f"{text.number(100 * audit.regret, digits=3)}% from planning in the model",
            "Model": f"{audit.model_title}; {text.policy(setting)}",
            "Against": f"{setting.model}; {setting.start}; gamma {setting.gamma:.15g}",
            "Assumes": " ".join(audit.assumptions),
        }
    )
    page.notes(audit.notes)
