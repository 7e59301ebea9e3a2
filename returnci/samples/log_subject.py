"""`run` on samples of a system: a log of transitions, or a list of returns."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.bounds.problem import Question
from returnci.config import record
from returnci.config.kinds import recorded
from returnci.config.schema import Config
from returnci.core import limits
from returnci.core.errors import InputError, NotApplicable, quote
from returnci.core.results import Details, Interval, Range, Report, Setting, Simulation, Statistics
from returnci.formats.csvfile import read_csv
from returnci.formats.log_file import refuse
from returnci.formats.returns_file import read_returns
from returnci.model.labels import find
from returnci.numerics.segments import Floats
from returnci.pipeline import methods
from returnci.samples import advice, order
from returnci.samples.episodes import completions
from returnci.samples.epistemic import OwnValues, Theorem6
from returnci.samples.log_evidence import LogStudy, prepare_log
from returnci.samples.robust import robust
from returnci.systems.finite.state_tables import Table

# The first of these that applies is best. Choosing by width afterwards would void the guarantee.
_RANKING = ("order_statistics", "robust", "epistemic_freedman", "epistemic_azuma")


def report(config: Config, tables: bool, figures: bool) -> Report:
    model = config.model
    if config.thresholds:
        raise NotApplicable(
            "samples do not give bounds on P(R < x) that are certain. Remove `thresholds`, and "
            "use `side: lower` for a floor.",
            "thresholds",
        )
    if isinstance(model, recorded.Returns):
        return _from_returns(config, model)
    assert isinstance(model, recorded.Log)
    study = prepare_log(config, model)
    return report_on(config, study, _own_values(model, study), tables)


def report_on(
    config: Config, study: LogStudy, own: OwnValues | None = None, tables: bool = False
) -> Report:
    evidence, question = study.evidence, config.question
    theorem = Theorem6(evidence, question, own)
    table: dict[str, Callable[[LogStudy, Question], Interval]] = {
        "epistemic_azuma": lambda *_: theorem.interval("epistemic_azuma"),
        "epistemic_freedman": lambda *_: theorem.interval("epistemic_freedman"),
        "robust": lambda *_: robust(evidence, question),
        "order_statistics": lambda *_: _from_episodes(config, study),
    }
    if study.not_markov:
        table |= dict.fromkeys(_RANKING[1:], _needs_markov)
    try:
        intervals, skipped = methods.apply(table, study, question, config.methods)
    except NotApplicable:
        if config.methods:
            raise
        # The first method's reason alone would mislead.
        raise NotApplicable(_none_applies(table, study, question)) from None
    ranking = [name for name in _RANKING if name in intervals]
    if ranking[:2] == list(_RANKING[:2]) and _fragments(study):
        ranking.pop(0)
    best, gaps = intervals[ranking[0]], advice.gaps(evidence)
    notes = [note for interval in intervals.values() for note in interval.notes]
    if study.not_markov:
        notes.append(f"Each stop was taken as the end of its run. But {study.not_markov}")
    notes += _comparisons(intervals, best, evidence.range)
    if set(intervals) != {"order_statistics"}:
        notes += advice.advice(evidence, gaps, study.known, question.alpha)
    valued = any(name.startswith("epistemic") for name in intervals)
    found = _tables(study, gaps, theorem if valued else None) if tables else {}
    details = Details(study.setting, found, np.zeros(0), "", None)
    result = _report(config, details, intervals, best, evidence.range, [*notes, *study.notes])
    statistics = theorem.statistics if valued else Statistics()
    return replace(result, skipped=skipped, statistics=statistics)


def _needs_markov(study: LogStudy, _: Question) -> Interval:
    raise NotApplicable(str(study.not_markov))


def _none_applies(
    table: Mapping[str, Callable[[LogStudy, Question], Interval]],
    study: LogStudy,
    question: Question,
) -> str:
    lines = ["no method applies to this log."]
    for name in _RANKING[:3]:
        try:
            table[name](study, question)
        except NotApplicable as error:
            lines.append(f"{name}: {error}")
    return "\n".join(lines)


def _fragments(study: LogStudy) -> bool:
    """Whether the logger, and not the system, ended most episodes before the horizon."""
    if isinstance(study.episodes, str) or study.marks_ends:
        return False
    left = study.evidence.gamma ** np.diff(study.episodes.first)
    return bool((left * study.episodes.cut_short(study.evidence.horizon)).mean() > 0.05)


def _from_episodes(config: Config, study: LogStudy) -> Interval:
    evidence, found = study.evidence, study.episodes
    if config.policy.kind != "logged":
        raise NotApplicable("the episodes show only the logged policy.")
    if isinstance(found, str):
        raise NotApplicable(found)
    if config.start is not None and len(evidence.start.states) > 1:
        raise NotApplicable("the episodes were not started from `start`. Give one state, or none.")
    kept = np.isin(found.start, evidence.start.states)
    least, greatest = (ends[kept] for ends in completions(found, evidence))
    notes = []
    where = "starting as its episodes do" if config.start is None else study.setting.start
    terms = (
        *study.declared,
        "Each episode is logged from its first step.",
        f"The new run: {where}.",
    )
    if cut := int(found.cut_short(evidence.horizon)[kept].sum()):
        notes.append(
            f"{cut:,} of the {len(least):,} episodes stop before the horizon, and count at their "
            "worst completion. If they were cut at the task's own step limit, set `horizon` to it."
        )
    interval = order.order_statistics(
        least, greatest, config.question, "environment", terms, evidence.range
    )
    return replace(interval, notes=(*interval.notes, *notes))


def _from_returns(config: Config, model: recorded.Returns) -> Report:
    if config.policy.kind != "logged" or config.start is not None:
        key = "policy" if config.start is None else "start"
        raise InputError(f"a list of returns shows only its own {key}. Remove this key.", key)
    returns, notes = read_returns(model.path)
    terms = ("Each row is a finished run, summed with the config's gamma and horizon.",)

    def method(runs: Floats, question: Question) -> Interval:
        return order.order_statistics(
            runs, runs, question, assumptions=terms, confidence=model.confidence
        )

    question, name = config.question, "order_statistics"
    intervals, _ = methods.apply({name: method}, returns, question, config.methods)
    setting = Setting(
        *(config.name, f"{model.path.name}, {len(returns):,} returns", "logged policy"),
        *("starting as those runs did", config.gamma, config.horizon or math.inf),
        *(config.delta, config.side),
    )
    details = Details(setting, {}, np.zeros(0), "", None)
    notes = (*intervals[name].notes, *notes)
    return _report(config, details, intervals, intervals[name], order.UNBOUNDED, notes)


def _report(
    config: Config,
    details: Details,
    intervals: Mapping[str, Interval],
    best: Interval,
    possible: Range,
    notes: Sequence[str],
) -> Report:
    return Report(
        about="environment",
        value=None,
        error_bound=None,
        mean=math.nan,
        std=math.nan,
        range=possible,
        statistics=Statistics(),
        intervals=intervals,
        best=best,
        skipped={},
        thresholds=(),
        simulation=Simulation(0, {}),
        notes=tuple(notes),
        config=record.resolved_config(config, details.setting.horizon),
        provenance=record.provenance(config),
        _details=details,
    )


def _comparisons(intervals: Mapping[str, Interval], best: Interval, possible: Range) -> list[str]:
    notes = []
    narrowest = min(intervals.values(), key=lambda each: each.high - each.low)
    if narrowest.high - narrowest.low < 0.9 * (best.high - best.low):
        notes.append(
            f"{narrowest.method} is narrower here, but a choice made after seeing the data has no "
            f"guarantee. For the next log like this, set `methods: [{narrowest.method}]`."
        )
    if names := [n for n, e in intervals.items() if Range(e.low, e.high) == possible]:
        notes.append(f"No better than the possible range of the return: {', '.join(names)}.")
    return notes


def _own_values(model: recorded.Log, study: LogStudy) -> OwnValues | None:
    if model.values is None:
        return None
    sets = study.evidence.sets
    cells = read_csv(model.values, ("state", "value"), (), "model", "values")
    names, numbers = cells.labels("state"), cells.numbers("value")
    state = find(names, sets.states)
    unknown = "is not in the log or in `states`. Correct it, or remove the row."
    refuse(cells, state < 0, "state", lambda row: f"{quote(names[row])} {unknown}")
    twice = np.bincount(state)[state] > 1
    refuse(cells, twice, "state", lambda row: f"{quote(names[row])} is given twice. Keep one.")
    refuse(
        cells, np.abs(numbers) > limits.REWARD, "value", lambda _: "it is too large. Rescale it."
    )
    values = np.full(sets.size, np.nan)
    values[state] = numbers
    return OwnValues(values, model.value_error)


def _tables(study: LogStudy, gaps: advice.Gaps, theorem: Theorem6 | None) -> dict[str, Table]:
    sets = study.evidence.sets
    named = len(sets.states)
    columns: dict[str, Any] = {
        "samples": gaps.samples,
        "visits": gaps.visits,
        "unseen": gaps.unseen,
        "share_of_doubt": gaps.share,
    }
    if theorem is not None:
        columns["value_low"], columns["value_high"] = theorem.bracket
    found: dict[str, Table] = {
        "states": {"state": sets.states, **{k: v[:named].tolist() for k, v in columns.items()}}
    }
    if len(rows := np.flatnonzero(sets.row_action >= 0)):
        states, actions = (np.fromiter(each, object) for each in (sets.states, sets.actions))
        found["policy"] = {
            "state": states[sets.row_state[rows]].tolist(),
            "action": actions[sets.row_action[rows]].tolist(),
            "probability": sets.weight[rows].tolist(),
            "samples": sets.samples[rows].tolist(),
        }
    return found
