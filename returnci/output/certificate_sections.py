"""The summary of a certificate."""

import math

from returnci.core.results import Certificate, Range
from returnci.output import sections, text
from returnci.output.writer import Rows, Writer

_SEEDS = 10  # Looks only: the most seeds in a summary.
_ORDER = ("refuted", "undecided", "certified")


def of_certificate(found: Certificate, out: Writer) -> None:
    out.headline(_answer(found), found.notes)
    out.table(_groups(found))
    out.facts(_facts(found))
    if out.whole and found.missed_seeds:
        earned = dict(zip(found._runs["seed"], found._runs["return"], strict=True))
        rows = [(str(seed), text.number(earned[seed])) for seed in found.missed_seeds[:_SEEDS]]
        out.section("The worst runs that missed")
        out.table([("seed", "return"), *rows])
    out.assumptions(() if found.withheld else found.assumptions)
    out.section("Notes")
    out.remarks(found.notes)


def _answer(found: Certificate) -> str:
    setting, miss, cvar = found.setting, found.miss_probability, found.cvar
    what = text.subject(setting, found.about)
    if cvar is None:
        asked = f"the probability that {what} {text.missing(found, setting)}"
        known, two_sided = text.chance(miss.low, miss.high), miss.low > 0
        words = "That is more than", "The limit is", "That is within"
        limit = f"delta = {text.exact(setting.delta)}"
    else:
        asked = f"the mean of the {text.tail(found.at_least is not None, setting.delta)} of {what}"
        known, two_sided = f"is {_cvar(cvar)}", math.isfinite(cvar.high - cvar.low)
        words = "That misses the limit of", "The limit is", "That meets the limit of"
        limit = text.limit(found, setting)
    if found.withheld:
        return f"Undecided: nothing is established about {asked}. {text.AGAINST}"
    sure = ""
    if found.confidence is not None:
        each, when = " for each bound" * two_sided, ", whenever one stops" * found.sequential
        sure = f"with {text.sure(found.confidence, setting.draws)}{each}{when}, "
    where = f"in the worst of {text.plural(len(found.groups), 'group')}, " if found.groups else ""
    comparison = words[_ORDER.index(found.verdict)]
    return f"{found.verdict.capitalize()}: {sure}{where}{asked} {known}. {comparison} {limit}."


def _cvar(bounds: Range) -> str:
    low, high = text.ends(bounds)
    if math.isinf(bounds.low) == math.isinf(bounds.high):
        return text.between(low, high)
    return f"at most {text.grouped(high)}" if low == "-inf" else f"at least {text.grouped(low)}"


def _facts(found: Certificate) -> dict[str, str]:
    named = {"Model": text.described(found.setting)}
    if found.confidence is None:
        return named | {"Assumes": found.assumptions[0]}
    named["Runs"] = sections.runs(found.drawn)
    if found.runs is not None and found.cvar is None:
        named["Misses"] = f"{found.misses:,} of {found.runs:,}"
    if seeds := found.missed_seeds:
        more = f" and {len(seeds) - _SEEDS:,} more" * (len(seeds) > _SEEDS)
        named["Seeds"] = f"{', '.join(map(str, seeds[:_SEEDS]))}{more} missed, the worst first"
        again = f"repeat the command with --replay {seeds[0]}, or "
        named["Replay"] = again * ("inputs" in (found.provenance or {}))
        named["Replay"] += f"call env.reset(seed={seeds[0]})"
    if found.withheld:
        return named
    if found.runs and found.verdict == "undecided" and not (found.cvar or found.groups):
        named["Needed"] = (
            "no number of runs is likely to certify at this rate of misses"
            if found.runs_needed is None
            else f"{found.runs_needed:,} runs give a 90% chance of passing at this rate of misses"
        )
    return named | {"Assumes": " ".join(found.assumptions)}


def _groups(found: Certificate) -> Rows:
    """Those that did not pass come first."""
    bounded, groups = "chance of a miss" if found.cvar is None else "CVaR", found.groups or {}
    rows = [["group", "verdict", "runs", "misses", bounded, "runs needed"]]
    short = text.cutter(groups, 60)
    for name, each in sorted(groups.items(), key=lambda pair: _ORDER.index(pair[1].verdict)):
        ends = text.spanning(*text.ends(each.cvar or each.miss_probability))
        needed = each.runs_needed if each.verdict == "undecided" else None
        counts = f"{each.runs:,}", "-" if each.cvar else f"{each.misses:,}"
        verdict = "withheld" if each.withheld else each.verdict
        rows.append([short(name), verdict, *counts, ends, f"{needed:,}" if needed else "-"])
    return rows
