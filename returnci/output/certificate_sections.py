"""The parts of a certificate's summary, for the terminal, the page and a notebook."""

import math
from collections.abc import Sequence

from returnci.core.results import Certificate, Range
from returnci.output import sections, text

_SEEDS = 10  # Looks only: the most seeds in a summary.
_ORDER = ("refuted", "undecided", "certified")


def answer(found: Certificate) -> str:
    setting, miss = found.setting, found.miss_probability
    limit = found.at_most if found.at_least is None else found.at_least
    shown, what = text.amount(text.exact(limit or 0.0), setting), text.subject(setting, found.about)
    if found.cvar is None:
        beyond = "rises above" if found.at_least is None else "falls below"
        asked, known = (
            f"the probability that {what} {beyond} {shown}",
            text.chance(miss.low, miss.high),
        )
        words = "That is more than", "The limit is", "That is within"
        shown, two_sided = f"delta = {text.exact(setting.delta)}", miss.low > 0
    else:
        tail = (
            f"{'highest' if found.at_least is None else 'lowest'} {text.tail_share(setting.delta)}"
        )
        asked, known = f"the mean of the {tail} of {what}", f"is {_cvar(found.cvar)}"
        words = "That misses the limit of", "The limit is", "That meets the limit of"
        two_sided = math.isfinite(found.cvar.high - found.cvar.low)
    if found.withheld:
        return f"Undecided: nothing is established about {asked}. {text.AGAINST}"
    sure = ""
    if found.confidence is not None:
        each, when = " for each bound" * two_sided, ", whenever one stops" * found.sequential
        over = text.evidence(found.setting.draws)
        sure = f"with {text.percent(found.confidence)} confidence over {over}{each}{when}, "
    where = f"in the worst of {text.plural(len(found.groups), 'group')}, " if found.groups else ""
    comparison = words[_ORDER.index(found.verdict)]
    return f"{found.verdict.capitalize()}: {sure}{where}{asked} {known}. {comparison} {shown}."


def _cvar(bounds: Range) -> str:
    low, high = text.ends(bounds)
    if math.isinf(bounds.low) == math.isinf(bounds.high):
        return text.between(low, high)
    return f"at most {text.grouped(high)}" if low == "-inf" else f"at least {text.grouped(low)}"


def facts(found: Certificate) -> dict[str, str]:
    """What stands under the verdict. One that does not exist is empty."""
    named = {"Model": sections.described(found.setting)}
    if found.confidence is None:
        return named | {"Assumes": found.assumptions[0]}
    named["Runs"] = sections.runs(found.drawn)
    if found.runs is not None and found.cvar is None:
        named["Misses"] = f"{found.misses:,} of {found.runs:,}"
    if seeds := found.missed_seeds:
        more = f" and {len(seeds) - _SEEDS:,} more" * (len(seeds) > _SEEDS)
        named["Seeds"] = f"{', '.join(map(str, seeds[:_SEEDS]))}{more} missed, the worst first"
        named["Replay"] = (
            f"repeat the command with --replay {seeds[0]}, or call env.reset(seed={seeds[0]})"
            if "inputs" in (found.provenance or {})
            else f"call env.reset(seed={seeds[0]})"
        )
    if found.withheld:
        return named
    if found.runs and found.verdict == "undecided" and not (found.cvar or found.groups):
        named["Needed"] = (
            "no number of runs is likely to certify at this rate of misses"
            if found.runs_needed is None
            else f"{found.runs_needed:,} runs give a 90% chance of passing at this rate of misses"
        )
    return named | {"Assumes": " ".join(found.assumptions)}


def groups(found: Certificate) -> list[Sequence[str]]:
    """A table, with those that did not pass first."""
    if not found.groups:
        return []
    bounded = "chance of a miss" if found.cvar is None else "CVaR"
    rows: list[Sequence[str]] = [("group", "verdict", "runs", "misses", bounded, "runs needed")]
    for name, each in sorted(found.groups.items(), key=lambda pair: _ORDER.index(pair[1].verdict)):
        ends = " to ".join(map(text.grouped, text.ends(each.cvar or each.miss_probability)))
        needed = each.runs_needed if each.verdict == "undecided" else None
        counts = f"{each.runs:,}", "-" if each.cvar else f"{each.misses:,}"
        verdict = "withheld" if each.withheld else each.verdict
        rows.append((text.cut(name, 60), verdict, *counts, ends, f"{needed:,}" if needed else "-"))
    return rows


def runs(found: Certificate) -> list[Sequence[str]]:
    """The worst of an agent's missed runs."""
    earned = dict(zip(found._runs.get("seed", ()), found._runs.get("return", ()), strict=False))
    seeds = (found.missed_seeds or ())[:_SEEDS]
    return [("seed", "return"), *((str(seed), text.number(earned[seed])) for seed in seeds)]
