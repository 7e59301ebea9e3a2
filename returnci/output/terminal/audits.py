"""An audit, for the terminal."""

import math
from fractions import Fraction

from returnci.core.fit_results import Audit, Diagnosis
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
    remarks = headline.remarks(audit.setting, claimed, audit.model_extremes, _rows(audit))
    return " ".join([found, "In the model:", *remarks]) if remarks else found


def _explanations(found: Diagnosis) -> dict[str, str]:
    errors = [] if found.value_error is None else [text.number(found.value_error)]
    if bounds := found.value_error_bounds:
        source = "the PVE residuals" if found.residuals else "the log"
        errors.append(f"between {text.down(bounds.low)} and {text.up(bounds.high)} by {source}")
    if found.pinsker_bound is not None and found.pinsker_bound < math.inf:
        errors.append(f"Pinsker's bound is {text.up(found.pinsker_bound)}")
    facts = {"Values": f"largest error {'; '.join(errors)}"} if errors else {}
    if found.kl is not None:
        ruled_out = "infinite: the model rules out a move that the environment makes"
        facts["KL"] = ruled_out if found.kl == math.inf else text.number(found.kl)
    if found.regret is not None:
        facts["Regret"] = f"{text.number(100 * found.regret, digits=3)}% from planning in the model"
    return facts


def show(audit: Audit) -> None:
    page, setting, among = Page(), audit.setting, _rows(audit)
    page.headline(_verdict(audit), audit.notes)
    rows = [["", "low", "high", "mean", "std", "K", "sigma"]]
    for name, side in (("model", audit.model), ("environment", audit.environment)):
        ends = text.ends(side.interval, among) if side.interval else ("-", "-")
        rows.append([name, *ends, *map(text.number, (side.mean, side.std, side.K, side.sigma))])
    if audit.corrected:
        answer = headline.answer(setting, audit.corrected, audit.corrected_extremes, among)
        page.prose(answer, label="Corrected: ")
        rows.append(["corrected", *text.ends(audit.corrected, among), "-", "-", "-", "-"])
    page.line()
    page.table(rows)
    if residuals := audit.diagnosis.residuals:
        found = [(str(r.order), text.number(r.ve), text.number(r.pve)) for r in residuals]
        page.table([("order", "VE residual", "PVE residual"), *found])
    page.facts(
        {
            **_explanations(audit.diagnosis),
            "Model": f"{audit.model_title}; {text.policy(setting)}",
            "Against": f"{setting.model}; {setting.start}; gamma {setting.gamma:.15g}",
            "Assumes": " ".join(audit.assumptions),
        }
    )
    page.notes(audit.notes)
