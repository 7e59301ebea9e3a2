"""What a summary, a page and a notebook say of a comparison."""

import math
from collections.abc import Sequence

from returnci.core.compared import Arm, Compared, Plane
from returnci.core.results import Range
from returnci.output import sections, text


def answer(found: Compared) -> str:
    return _verdict(found) if found.verdict else _standing(found)


def lead(found: Compared) -> dict[str, str]:
    """The figures that go with the answer. One that does not exist is empty."""
    if found.withheld:
        return {}
    return {
        "Better": _standing(found) if found.verdict else "",
        "Ratio": _ratio(found, found.plane) if found.plane else "",
        "Pairs": _pairs(found),
    }


def _subject(found: Compared) -> str:
    setting = found.new.setting
    alike = setting.copies == found.old.setting.copies
    return text.subject(setting, found.about) if alike else f"the total {setting.label}"


def _sure(found: Compared, each: str = "") -> str:
    if found.confidence is None:
        return ""
    over = text.evidence(found.draws or 0)
    return f"with {text.percent(found.confidence)} confidence over {over}{each}, "


def _capital(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def _between(bounds: Range) -> str:
    return text.between(text.down(bounds.low), text.up(bounds.high))


def _verdict(found: Compared) -> str:
    assert found.verdict and found.miss_difference and found.margin is not None
    setting = found.new.setting
    limit = text.exact(found.at_least if found.at_most is None else found.at_most)  # type: ignore[arg-type]
    beyond = "falls below" if found.at_most is None else "rises above"
    miss = f"{_subject(found)} {beyond} {text.amount(limit, setting)}"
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


def _arms(found: Compared) -> list[Sequence[str]]:
    """A row for each of the two."""
    setting, among = found.new.setting, [found.new.best, found.old.best]
    if found.withheld and found.new.runs is None:
        return []

    def row(side: str, arm: Arm) -> Sequence[str]:
        ends = ("-", "-") if found.withheld else map(text.grouped, text.ends(arm.best, among))
        counts = ("-" if count is None else f"{count:,}" for count in (arm.runs, arm.misses))
        miss = _between(arm.miss_probability) if arm.miss_probability else "-"
        return f"{side}: {text.cut(arm.name)}", *ends, _figure(arm.mean), *counts, miss

    mean = "mean (estimate)" if found.confidence else "mean"
    ends = (text.quantity(name, setting.unit) for name in ("low", "high"))
    header = "", *ends, mean, "runs", "misses", "chance of a miss"
    return [header, row("NEW", found.new), row("OLD", found.old)]


def _differences(found: Compared) -> list[Sequence[str]]:
    """A row for the whole reward, and one for each of its columns."""
    varies = "cases" in found.tables
    if found.difference is None or not (varies or found.columns):
        return []
    mean = "mean (estimate)" if found.draws else "mean"
    rows: list[Sequence[str]] = [("NEW less OLD", mean, "low", "high")]
    for name, gap in [(found.new.setting.label, found.difference), *(found.columns or {}).items()]:
        ends = (text.down(gap.low), text.up(gap.high)) if varies else ("-", "-")
        rows.append((text.cut(name), _figure(gap.mean), *map(text.grouped, ends)))
    return rows


def _captions(found: Compared) -> tuple[str, str]:
    """What the ends of the two tables promise."""
    level = text.confidence(found.delta)
    if found.withheld:
        return "The runs as they were seen:", ""
    each = f"For each, {_subject(found)} lies within these ends"
    promise = dict.fromkeys([*text.promise(found.new.best), *text.promise(found.old.best)])
    own = " ".join([f"{each} with probability at least {level}.", *promise])
    if "cases" not in found.tables:
        return own, "The differences of the means:"
    gaps = f"Each difference of means lies within its ends with probability at least {level}."
    if found.draws:
        sure = found.new.best.confidence or found.old.best.confidence
        gaps += (
            f" That holds with {text.percent(sure)} confidence over the draws."
            if sure
            else " That probability is over the draws and the true parameters together."
        )
    return own, gaps


def terms(found: Compared) -> dict[str, str]:
    assumed = found.assumptions if found.run_better else found.assumptions[:1]
    return {
        "NEW": sections.described(found.new.setting),
        "OLD": sections.described(found.old.setting),
        "Assumes": "" if found.withheld else " ".join(assumed),
    }


def tables(found: Compared) -> list[tuple[str, list[Sequence[str]]]]:
    """Each with the sentence that goes above it."""
    both = zip(_captions(found), (_arms(found), _differences(found)), strict=True)
    return [(words, rows) for words, rows in both if rows]
