"""The summary of a comparison."""

import math

from returnci.core.compared import Compared, Plane
from returnci.core.results import Range
from returnci.output import text
from returnci.output.writer import Writer

_CAPTIONS = {
    "plane": "The cost-effectiveness plane: what NEW adds to the mean effect and the mean cost.",
    "acceptability": "The acceptability curve: how likely NEW is to be worth its cost.",
    "difference": "How the difference of the means varies with the parameters.",
    "compared": "What is guaranteed for one run of each, with any runs that were made.",
    "pairs": "The two runs on each seed. One that was cut is not shown.",
}


def of_comparison(found: Compared, out: Writer) -> None:
    out.headline(answer(found), found.notes)
    facts = {"NEW": text.described(found.new.setting), "OLD": text.described(found.old.setting)}
    if not found.withheld:
        better = _standing(found) if found.verdict else ""
        ratio = _ratio(found, found.plane) if found.plane else ""
        assumed = " ".join(found.assumptions if found.run_better else found.assumptions[:1])
        facts = {
            "Better": better,
            "Ratio": ratio,
            "Pairs": _pairs(found),
            **facts,
            "Assumes": assumed,
        }
    out.facts(facts)
    out.section()
    _arms(found, out)
    _differences(found, out)
    for name, caption in _CAPTIONS.items():
        out.figure(name, caption)
    out.assumptions(found.assumptions)
    out.section("Notes")
    out.remarks(found.notes)


def answer(found: Compared) -> str:
    return _verdict(found) if found.verdict else _standing(found)


def _subject(found: Compared) -> str:
    setting = found.new.setting
    alike = setting.copies == found.old.setting.copies
    return text.subject(setting, found.about) if alike else f"the total {setting.label}"


def _sure(found: Compared, each: str = "") -> str:
    return f"with {text.sure(found.confidence, found.draws)}{each}, " if found.confidence else ""


def _capital(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def _between(bounds: Range) -> str:
    return text.between(text.down(bounds.low), text.up(bounds.high))


def _verdict(found: Compared) -> str:
    assert found.verdict and found.miss_difference and found.margin is not None
    miss = f"{_subject(found)} {text.missing(found, found.new.setting)}"
    if found.withheld:
        return f"Undecided: nothing is established about how often {miss}. {text.AGAINST}"
    against = {"certified": "That is within the margin of", "refuted": "That exceeds the margin of"}
    margin = f"{against.get(found.verdict, 'The margin is')} {text.exact(found.margin)}"
    return (
        f"{found.verdict.capitalize()}: {_sure(found, ' for each bound')}NEW's probability that "
        f"{miss}, less OLD's, is {_between(found.miss_difference)}. {margin}."
    )


def _standing(found: Compared) -> str:
    setting, higher = found.new.setting, "higher" if found.objective == "maximize" else "lower"
    if found.withheld:
        return f"Nothing was established about which of the two is better. {text.AGAINST}"
    if (chance := found.run_better) is not None:
        other = "OLD's run on the same seed" if found.pairs else "an independent run of OLD"
        winner = "NEW" if chance.low > 0.5 else "OLD" if chance.high < 0.5 else None
        return _capital(
            f"{_sure(found)}the probability that a run of NEW has a {higher} {setting.label} than "
            f"{other} is {_between(chance)}, with ties counted as half. "
            + (f"So {winner} wins more often." if winner else "That does not tell them apart.")
        )
    assert found.difference and found.mean_better
    gap, varies = found.difference, "cases" in found.tables
    about = "about " if found.draws or math.isinf(gap.high - gap.low) else ""
    size = f"{about}{text.amount(_figure(abs(gap.mean)), setting)}"
    size = "infinitely far" if math.isinf(gap.mean) else size
    words = f"{size} {'above' if gap.mean > 0 else 'below'} OLD's"
    if math.isnan(gap.mean):
        words = "not to be compared with OLD's, since the difference is not defined"
    elif not varies and gap.low <= 0 <= gap.high and not about:
        words = "the same as OLD's, up to rounding"
    opening = f"NEW's mean of {_subject(found)} is {words}"
    if not varies:
        return f"{opening}."
    return f"{opening}, on average over the parameters. " + _capital(
        f"{_sure(found)}the probability that NEW has the {higher} mean is "
        f"{_between(found.mean_better)}."
    )


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else text.grouped(text.number(value))


def _ratio(found: Compared, plane: Plane) -> str:
    (effect, cost), (gain, spent) = plane.names, plane.means
    on_average = " on average" if "cases" in found.tables else ""
    if found.ratio is None or gain * spent <= 0:
        more = [
            f"{'more' if x > 0 else 'less' if x < 0 else 'the same'} {name}"
            for x, name in ((gain, effect), (spent, cost))
        ]
        winner = "neither" if gain == spent else "NEW" if gain > spent else "OLD"
        return f"no trade-off: NEW has {' and '.join(more)}{on_average}, so {winner} dominates"
    rate = f"{'about ' * bool(found.draws)}{_figure(found.ratio)}"
    deal = f"adds {rate} in {cost} for each unit of {effect} gained"
    if gain < 0:
        deal = f"saves {rate} in {cost} for each unit of {effect} lost"
    return f"NEW {deal} (the ICER); the reward's weights put that unit at {_figure(plane.price)}"


def _pairs(found: Compared) -> str:
    if found.pairs is None:
        return "none: the runs are taken to be independent" if found.run_better else ""
    if found.discordant is None:
        return f"{found.pairs:,}, by seed"
    new, old = found.discordant
    return f"{found.pairs:,}, by seed; only NEW missed in {new:,}, and only OLD in {old:,}"


def _arms(found: Compared, out: Writer) -> None:
    """A row for each of the two, under what their ends promise."""
    among = [found.new.best, found.old.best]
    if found.withheld and found.new.runs is None:
        return
    each = f"For each, {_subject(found)} lies within these ends"
    promises = dict.fromkeys(words for best in among for words in text.promise(best))
    own = " ".join([f"{each} with probability at least {text.confidence(found.delta)}.", *promises])
    out.prose("The runs as they were seen:" if found.withheld else own)
    mean = "mean (estimate)" if found.confidence else "mean"
    names = (text.quantity(name, found.new.setting.unit) for name in ("low", "high"))
    rows = [["", *names, mean, "runs", "misses", "chance of a miss"]]
    short = text.cutter([found.new.name, found.old.name])
    for side, arm in (("NEW", found.new), ("OLD", found.old)):
        ends = ("-", "-") if found.withheld else map(text.grouped, text.ends(arm.best, among))
        counts = ("-" if count is None else f"{count:,}" for count in (arm.runs, arm.misses))
        miss = _between(arm.miss_probability) if arm.miss_probability else "-"
        rows.append([f"{side}: {short(arm.name)}", *ends, _figure(arm.mean), *counts, miss])
    out.table(rows)


def _differences(found: Compared, out: Writer) -> None:
    """A row for the whole reward and one for each of its columns, under what their ends promise."""
    varies, level = "cases" in found.tables, text.confidence(found.delta)
    if found.difference is None or not (varies or found.columns):
        return
    words = f"Each difference of means lies within its ends with probability at least {level}."
    if found.draws and (sure := found.new.best.confidence or found.old.best.confidence):
        words += f" That holds with {text.percent(sure)} confidence over the draws."
    elif found.draws:
        words += " That probability is over the draws and the true parameters together."
    out.prose(words if varies else "The differences of the means:")
    rows = [["NEW less OLD", "mean (estimate)" if found.draws else "mean", "low", "high"]]
    gaps = [(found.new.setting.label, found.difference), *(found.columns or {}).items()]
    short = text.cutter(name for name, _ in gaps)
    for name, gap in gaps:
        ends = (text.down(gap.low), text.up(gap.high)) if varies else ("-", "-")
        rows.append([short(name), _figure(gap.mean), *map(text.grouped, ends)])
    out.table(rows)
