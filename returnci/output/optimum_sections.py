"""The summary of `optimize`. Each bound is rounded to its own safe side."""

import math
from collections.abc import Sequence
from typing import Any

from returnci.core.command_results import Comparison, Optimized
from returnci.output import cause_sections, sections, text
from returnci.output.writer import Rows, Writer

_STATES, _ACTIONS, _STEPS = 6, 3, 10  # Looks only: the most that are listed.
_CARELESS = (
    "This policy does not care how bad a miss is{}. To weigh the size of a miss, use --for cvar."
)
_ENDLESS_OPTIMUM = (
    "The mean can be better because the baseline is mean-optimal for a run with no horizon. For "
    "the best mean over this one, use `policy: optimal`."
)


def of_optimum(result: Optimized, out: Writer) -> None:
    setting, found = result.setting, result._comparison
    verdict = "" if result.limit is None else f" {_verdict(result)}"
    out.headline(_sentence(result) + verdict, result.notes)
    if found:
        out.table(_policies(result, found))
    if out.whole:
        out.prose(sections.CVAR, "aside")
        out.figure("tradeoff", "What a better guarantee costs in the mean.")
        out.table(_tradeoff(result))
        out.figure("frontier", "The best guarantee at each delta, the probability of missing it.")
    if found and found.departures:
        _departures(found, out)
    out.section("The model")
    facts = {
        "Model": f"{setting.model}; {setting.start}",
        "Return": text.discount_and_span(setting),
    }
    out.facts(facts | {"Assumes": " ".join(result.assumptions)})
    out.assumptions(result.assumptions)
    out.section("Notes")
    out.remarks(_notes(result))
    if out.whole and found:
        cause_sections.in_full(found.causes, setting, out)
    out.contents = "The policy is in policy.csv."


def _rounded(result: Optimized, value: float, *, proved: bool = True) -> str:
    """A return that is proved is rounded toward the bad side, and one that is unbeatable away."""
    gain = abs(result.guaranteed - result.baseline.guaranteed)
    way = text.down if (result.setting.side == "lower") == proved else text.up
    return way(value, 1000 * gain if result.limit is None else 0.0)


def baseline(result: Optimized) -> str:
    if result.setting.policy == "logged policy":
        return "the logged policy"
    planned = result.setting.planned_for is not None
    return "the mean-optimal policy" if planned else "the config's policy"


def _claim(result: Optimized) -> str:
    setting, floors = result.setting, result.setting.side == "lower"
    what = f"the {setting.label}"
    if result.limit is not None:
        beyond = text.missing(result, setting)
        return f"keeps the probability that {what} {beyond} to at most {text.up(result.guaranteed)}"
    own = text.amount(_rounded(result, result.guaranteed), setting)
    own = f"{'at least' if floors else 'at most'} {own}"
    own = own if setting.label == "return" else f"{what} to be {own}"
    if result.criterion == "cvar":
        worst = f"{text.exact(round(100 * result.delta, 300 if result.delta < 1e-9 else 12))}%"
        return f"guarantees {own} on average over the worst {worst} of runs"
    return f"guarantees {own} with probability {text.confidence(result.delta)}"


def _others(result: Optimized) -> str:
    """What is proved about all policies."""
    floors = result.setting.side == "lower"
    if result.unbeatable is None:
        return ""
    if result.best_mean is not None:
        limit = text.grouped(_rounded(result, result.best_mean, proved=False))
        better = f"has a mean {'above' if floors else 'below'} {limit}"
        return f"; no policy within delta {better}" if math.isfinite(result.best_mean) else ""
    if result._exact:
        return "; no policy can do better"
    if result.limit is not None:
        return f"; no policy gets it below {text.down(result.unbeatable)}"
    limit = text.grouped(_rounded(result, result.unbeatable, proved=False))
    return f"; no policy can guarantee {'more' if floors else 'less'} than {limit}"


def _sentence(result: Optimized) -> str:
    claim, others, known = _claim(result), _others(result), result.baseline.guaranteed
    where = "In the approximate model, t" if result.about == "approximation" else "T"
    before, after = (text.grouped(text.number(x)) for x in (result.baseline.mean, result.mean))
    if not result._improved:
        settled = result._exact or result.criterion == "mean" or result._memory != "return"
        how = "was not beaten" if settled else "is within the tolerance of the best found"
        return f"{where}{baseline(result)[1:]} {how}: it {claim}{others}."
    change = f"{'falls' if result.mean < result.baseline.mean else 'rises'} from {before} to"
    change = "is" if math.isnan(result.baseline.mean) else change
    mean = f"the mean {'stays at' if before == after else change} {after}"
    usual = _rounded(result, known) if result.limit is None else text.up(known)
    usual = text.grouped(usual) if math.isfinite(known) else "no bound"
    against = f"against {usual} for {baseline(result)}"
    return f"{where}his policy {claim}, {against}{others}; {mean}."


def _verdict(result: Optimized) -> str:
    delta = f"delta = {text.exact(result.delta)}"
    if result.guaranteed <= result.delta:
        return f"That is within {delta}."
    if result.unbeatable is not None and result.unbeatable > result.delta:
        return f"So no policy is within {delta}."
    if result.unbeatable is not None and result._memory != "return":
        return f"No policy by {result._memory} was found within {delta}."
    return f"It is undecided whether some policy is within {delta}."


def _simplicity(result: Optimized) -> list[str]:
    """What it costs at most to look at less than the return so far."""
    if result._memory == "return" or result._exact or result.unbeatable is None:
        return []
    cost = text.up(abs(result.unbeatable - result.guaranteed))
    cost = (
        f"{text.grouped(cost)} of the guarantee"
        if result.limit is None
        else f"{cost} in the chance of a miss"
    )
    if result.best_mean is not None:
        if math.isinf(result.best_mean):
            return []
        cost = f"{text.grouped(text.up(abs(result.best_mean - result.mean)))} of the mean"
    sees = "the state" if result._memory == "state" else "the step and the state"
    return [
        f"This policy looks only at {sees}. That costs at most {cost}, against any policy that "
        "also looks at the return so far."
    ]


def _names(actions: Sequence[Any], short: text.Cut) -> str:
    shown = ", ".join(map(short, actions[:_ACTIONS]))
    return shown + (", ..." if len(actions) > _ACTIONS else "")


def _policies(result: Optimized, found: Comparison) -> Rows:
    end, unit = "floor" if result.setting.side == "lower" else "ceiling", result.setting.unit
    rows = [["policy", *(text.quantity(name, unit) for name in (end, "CVaR", "mean"))]]
    listed = [("optimised", found.risk, result.mean)] if result._improved else []
    listed.append((baseline(result).split()[1], found.baseline, result.baseline.mean))
    for name, risk, mean in listed:
        ends = _rounded(result, risk.floor), _rounded(result, risk.cvar)
        rows.append([name, *map(text.grouped, (*ends, text.number(mean)))])
    return rows


def _tradeoff(result: Optimized) -> Rows:
    """Some evenly spaced rows of the table, with both of its ends."""
    if not result.tradeoff:
        return []
    (end, floors), (_, means) = result.tradeoff.items()
    places = {round(k * (len(floors) - 1) / _STEPS) for k in range(_STEPS + 1) if floors}
    rows = [[text.quantity(name, result.setting.unit) for name in (end, "best mean found")]]
    for k in sorted(places):
        rows.append([*map(text.grouped, (_rounded(result, floors[k]), text.number(means[k])))])
    return rows


def _departures(found: Comparison, out: Writer) -> None:
    count = len(found.departures)
    states = text.plural(count, "state") + (", most often these" if count > _STATES else "")
    out.section("What the policy does differently")
    out.prose(f"In {found.runs:,} simulated runs, the policies differ in {states}:")
    rows = [["state", "runs", "in place of", "it takes"]]
    shown = found.departures[:_STATES]
    state = text.cutter(each.state for each in shown)
    action = text.cutter((name for each in shown for name in (*each.usual, *each.instead)), 16)
    for each in shown:
        actions = _names(each.usual, action), _names(each.instead, action)
        rows.append([state(each.state), text.share(each.share), *actions])
    out.table(rows)
    out.figure("policy", "The action to take, by the step and by what the run has earned so far.")


def _notes(result: Optimized) -> list[str]:
    setting, added = result.setting, _simplicity(result)
    found, sign = result._comparison, 1 if setting.side == "lower" else -1
    # A smaller fall may be no more than the looseness of the two bounds.
    blur = abs((result.unbeatable or 0) - result.guaranteed) if result.criterion == "floor" else 0.0
    worse = found and sign * (found.baseline.cvar - found.risk.cvar) > blur
    if found and worse and result.criterion != "cvar":
        tracks = any(len(each.earned) for each in found.departures)
        added.append(_CARELESS.format(", and may gamble once it is behind" if tracks else ""))
    stationary = setting.planned_for == math.inf and math.isfinite(setting.horizon)
    shown = {text.number(result.mean), text.number(result.baseline.mean)}
    if stationary and len(shown) > 1 and sign * result.mean > sign * result.baseline.mean:
        added.append(_ENDLESS_OPTIMUM)
    return [*added, *result.notes]
