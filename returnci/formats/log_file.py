"""A log of steps from a table, D4RL-style arrays or a Minari dataset."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core import limits, progress, settings
from returnci.core.errors import InputError, quote
from returnci.core.results import Range
from returnci.core.settings import ResetRows, Rewards, Truncation
from returnci.formats import array_files, formulas, runs
from returnci.formats.header import header_names, sheets_of
from returnci.formats.source import MODEL, Cells, Readable, Source
from returnci.formats.table import Table, read_table
from returnci.model.labels import encode, find, lookalikes, plain
from returnci.numerics.segments import Floats, Mask
from returnci.samples import endings, steps
from returnci.samples.confidence_sets import OwnValues
from returnci.samples.log import Knowledge, Log, joint
from returnci.samples.steps import LogRows

OWN, TARGET = "propensity", "target_propensity"
_ENDS = ("state", "next_state")
_CLOCKS = ("step", "timestep", "t")
_LIVES = re.compile(r"(info)?(ale)?lives")
_UNKNOWN = Knowledge(Range(-math.inf, math.inf))
_RATIO = 1e100  # The greatest propensity, and 1 over the least. This keeps their ratio finite.
_FEW_DECIMALS = 3  # Only a note rests on it.
_UNMARKED = (
    "The log has no flag for cuts. If runs stopped at a time limit with no flag at all, each was "
    "joined to the next and the answer is wrong: mark them as `truncated`."
)


@dataclass(frozen=True)
class Reading:
    """What a question asks of the reader."""

    reset_rows: ResetRows | None = None
    weights: Sequence[str] = ()  # the columns of propensities
    one_policy: bool = False  # whether the question is about the policy that wrote the log
    states: bool = True  # without them, the log is read as one with a single state
    timed: bool = True  # whether the step at which a reward is paid matters


@dataclass(frozen=True, eq=False)
class Steps:
    """`cells`, `log` and `clock` have the same rows."""

    cells: Table
    log: Log
    clock: Floats | None
    flag: str  # the file's name for endings
    either: bool  # whether that flag may also mark a cut


def lacks_states(source: Source) -> bool:
    """Whether the table marks its episodes, and has no pair of columns for states."""
    for sheet in sheets_of(Source.of(source, *MODEL)):
        if "reward" in (names := header_names(source, sheet)) and names & {*runs.FLAGS, "episode"}:
            return not names >= {"state", "nextstate"}
    return False


def has_column(source: Source, column: str) -> bool:
    """A file that cannot be read has none, and is refused when it is read."""
    with suppress(InputError):
        return any(plain(column) in header_names(source, sheet) for sheet in sheets_of(source))
    return False


def read_run(path: Path) -> Steps:
    """One run, for `monitor`."""
    return _read_steps(Source(path), Reading(), one_run=True)


def _table(source: Source, reading: Reading) -> Table:
    if isinstance(source.path, Path) and array_files.is_archive(source.path) and not reading.states:
        return _of_arrays(source, source.path)
    required = ("state", "reward", "next_state") if reading.states else ("reward",)
    optional = (*("action",) * reading.states, "terminated", "truncated", "episode")
    extra = (*runs.FLAGS, *runs.ENVIRONMENT, *_CLOCKS, "state", "action")
    return read_table(source, (*required, *reading.weights), optional, extra)


def _of_arrays(source: Source, path: Path) -> Table:
    if array_files.is_minari(path):
        arrays = array_files.minari_steps(path)
    else:
        flags = [name for name in array_files.names(path) if plain(name) in runs.FLAGS]
        if not flags:
            raise InputError(f"{path} does not mark its episodes. Add `terminals` and `timeouts`.")
        arrays = {name: array_files.read_array(path, name) for name in ("rewards", *flags)}
    count, columns, headers = arrays["rewards"].size, {}, {}
    for name, values in arrays.items():
        if count == 0 or values.shape[:1] != (count,) or values.size != count:
            raise InputError(
                f"{path}: {quote(name)} has the shape {values.shape}. Give one number a step, with "
                "the episodes one after another."
            )
        part = "reward" if name == "rewards" else plain(name)
        pool, codes = np.unique(values.astype(float).ravel(), return_inverse=True)
        columns[part], headers[part] = Cells(pool.astype(object), codes, ()), name
    table = Table(source, columns, np.arange(count), "entry", headers)
    for part in columns.keys() & set(runs.FLAGS):
        table.flags(part)  # Refuse an array that is no flag, though such a column gets a note.
    return table


def _read_steps(source: Source, reading: Reading, one_run: bool = False) -> Steps:
    table = _table(source, reading)
    flag, ended, cut, notes = runs.stops(table)
    reward = formulas.values(table, "reward")[0]
    episode = table.encoded("episode")[1][0] if "episode" in table.columns else None
    reward += 0.0  # This turns -0.0 into 0.0.
    table.refuse(np.abs(reward) > limits.REWARD, "reward", "it is too large. Rescale the rewards.")
    if reading.one_policy:
        runs.refuse_pooled(table)
    if not one_run:
        runs.refuse_counts(table, runs.COUNT, "write it out that many times")
    if reading.states and ended is not None and not one_run:
        # Staying put explains no ending, so a flag that may be a time limit is still doubted.
        table = table.filled("next_state", "state", ended if cut is None else ended & ~cut)
    if one_run and episode is None:
        episode = np.zeros(len(reward), dtype=np.int32)
    one = np.zeros(len(reward), dtype=np.int32)
    log = Log([0], [], one, None, reward, one, ended, cut, episode, _UNKNOWN, notes)
    workers = [
        runs.codes(table.columns[name]) for name in runs.ENVIRONMENT if name in table.columns
    ]
    rows = LogRows(
        _with_labels(log, table) if reading.states else log,
        np.arange(len(reward), dtype=np.int32),
        table.fault,
        joint(*workers) if workers else None,
        *_clock(table),
    )
    clock, rows = rows.clock, steps.steps(rows, reading.reset_rows, reading.timed, one_run)
    log = replace(rows.log, episode=rows.stream)
    if len(rows.place) < len(reward) or rows.place[0] > 0:
        # Read again, so that a label which only the other rows had is no state or action.
        table, clock = table.take(rows.place), None if clock is None else clock[rows.place]
        log = _with_labels(log, table) if reading.states else log
    _check_lives(table, log)
    notes = *log.notes, *_notes(table, rows)
    log = replace(log, ratio=_ratios(table), seed=runs.seeds(table), notes=notes)
    return Steps(table, log, clock, table.headers.get(flag, "terminated"), flag in runs.EITHER)


def _with_labels(log: Log, table: Table) -> Log:
    states, (state, after) = table.encoded("state", "next_state")
    actions, acted = table.encoded("action") if "action" in table.columns else ([], None)
    action = acted[0] if acted else None
    return replace(
        log, states=states, actions=actions, state=state, action=action, next_state=after
    )


def _clock(table: Table) -> tuple[Floats | None, str | None]:
    """The first column that may number the steps, and its name. Padding need have no number."""
    for name in (name for name in _CLOCKS if name in table.columns):
        clock = table.steps(name)
        known = clock[np.isfinite(clock)]
        if len(known) and (known % 1 == 0).all() and (np.ptp(known) > 0 or len(clock) == 1):
            return clock, name
    return None, None


def _check_lives(table: Table, log: Log) -> None:
    for name, cells in table.others(_LIVES).items():
        left = log.ended & cells.where(lambda cell: settings.to_float(cell) > 0)
        if left.sum() >= log.ended.sum() / 2 and (log.ended & ~left).any():
            table.refuse(
                left,
                name,
                "the run ends with lives left, so each life would count as a run. Set the flag "
                "only where the game ends, or list this column in `model.ignore`.",
            )


def _notes(table: Table, rows: LogRows) -> list[str]:
    notes: list[str] = []
    episode = rows.stream if "episode" in table.columns else None
    reused = episode is not None and (rows.opens & (rows.before >= 0)).any()
    if reused or table.others(runs.SEED):
        returns = np.bincount(steps.runs(rows), rows.log.reward).astype(float)
        labels = None if episode is None else episode[rows.opens]
        notes += runs.repeated(table.take(rows.opens), returns, labels)
    # Nothing tells 0.33 for a third from an exact 0.33. Whole quarters are taken to be meant.
    short = [
        f"`{name}`"
        for name in (OWN, TARGET)
        if name in table.columns
        and (np.round(chances := table.numbers(name), _FEW_DECIMALS) == chances).all()
        and (chances % 0.25).any()
    ]
    if short:
        notes.append(
            f"The numbers in {' and '.join(short)} have at most {_FEW_DECIMALS} decimals, and are "
            "taken as exact. If they were rounded, the error grows with each step and the bound "
            "may be false: export them with all their digits."
        )
    return notes


def _ratios(table: Table) -> Floats | None:
    """The target's propensity over the logging policy's. Without the first, 1 stands for it."""
    if OWN not in table.columns:
        return None
    own = table.numbers(OWN)
    remedy = "is not above 0. Give the probability of the action taken, and not its logarithm."
    table.refuse_cell(own < 1 / _RATIO, OWN, remedy)
    if TARGET not in table.columns:
        remedy = f"is not a probability. If it is a density, give the target's in `{TARGET}`."
        table.refuse_cell(own > 1, OWN, remedy)
        return 1 / own
    target = table.numbers(TARGET)
    for name, chances in ((OWN, own), (TARGET, target)):
        wrong = (chances < 0) | (chances > _RATIO)
        table.refuse_cell(wrong, name, "is neither a probability nor a density.")
    return target / own


def read_log(
    path: Readable,
    span: Range,
    rewards: Rewards,
    states: Sequence[Any] | None,
    support: Readable | None,
    horizon: float = math.inf,
    truncation: Truncation | None = None,
    reading: Reading | None = None,
) -> Log:
    """With what the user knows of its states, support and rewards."""
    reading = reading or Reading()
    found = _read_steps(Source.of(path, *MODEL), reading)
    table, flag, either = found.cells, found.flag, found.either
    log = replace(found.log, known=Knowledge(span, rewards, bool(states), truncation=truncation))
    del found  # It holds a log that is about to be replaced.
    pairs = read_table(Source.of(support, "model", "support"), _ENDS) if support else None
    named = map(pairs.labels, _ENDS) if pairs else ()
    labels, (listed, place, *possible) = encode(states or (), log.states, *named)
    if list(labels) != list(log.states):
        log = replace(log, states=labels, state=place[log.state], next_state=place[log.next_state])
    state, after = log.state, log.next_state
    with progress.task("Checking the episodes"):
        log = endings.settled(log, flag, either, horizon, truncation, blind=not reading.states)
    counted = np.ones(len(state), dtype=bool) if log.uncounted is None else ~log.uncounted
    unlisted = "is not among `states`. Add it there, or correct its name."
    for rows, both in ((table, [state, after]), (pairs, possible)):
        if states and rows:
            for name, codes in zip(_ENDS, both, strict=True):
                rows.refuse_cell(~np.isin(codes, listed), name, unlisted)
    allowed = None
    if pairs:
        keys = np.unique(possible[0] * len(labels) + possible[1])
        allowed = (keys // len(labels), keys % len(labels))
        table.refuse(
            counted & ~np.isin(state * len(labels) + after, keys),
            None,
            lambda row: (
                f"the step from {quote(labels[state[row]])} to {quote(labels[after[row]])} "
                "is not in `support`. Add it there, or correct the log."
            ),
        )
    notes = (*log.notes, *(pairs.notes if pairs else ()))
    notes += lookalikes(labels, "states") + lookalikes(log.actions, "actions")
    if not reading.states and log.truncated is None and log.episode is None:
        notes += (_UNMARKED,)
    log = replace(log, known=replace(log.known, support=allowed), notes=notes)
    _check_rewards(table, log)
    if rewards == "fixed":
        _check_fixed(table, log, counted)
    return log


def read_values(path: Readable, log: Log, error: float | None) -> OwnValues:
    """A user's estimate of V in the states of a log."""
    table = read_table(Source.of(path, "model", "values"), ("state", "value"))
    names, numbers = table.labels("state"), table.numbers("value")
    state = find(names, log.states)
    unknown = "is not in the log or in `states`. Correct it, or remove the row."
    table.refuse_cell(state < 0, "state", unknown)
    table.refuse_cell(np.bincount(state)[state] > 1, "state", "is given twice. Keep one.")
    table.refuse(np.abs(numbers) > limits.REWARD, "value", "it is too large. Rescale it.")
    values = np.full(len(log.states) + (not log.known.listed), np.nan)
    values[state] = numbers
    return OwnValues(values, error)


def _check_rewards(table: Table, log: Log) -> None:
    span, reward = log.known.reward_range, log.reward
    outside = (reward < span.low) | (reward > span.high)
    if log.known.rewards == "terminal":
        if log.terminated is None:
            raise InputError(
                "`rewards: terminal` needs a `terminated` column in the log. Add one.",
                *("model", "rewards"),
            )
        early = "is paid before the end, against `rewards: terminal`. Use `rewards: random`."
        table.refuse(~log.terminated & (reward != 0), "reward", lambda i: f"{reward[i]} {early}")
        outside &= log.terminated
    wider = "Widen the range to hold every reward that is possible, or correct the log."
    problem = f"is outside reward_range [{span.low}, {span.high}]. {wider}"
    table.refuse(outside, "reward", lambda row: f"{reward[row]} {problem}")


def _check_fixed(table: Table, log: Log, counted: Mask) -> None:
    """With a support, a transition that occurred is taken to have no other outcome at all."""
    key = joint(log.state, log.next_state, log.action)
    key = np.where(counted, key, -1 - np.arange(len(key)))
    _, first, back = np.unique(key, return_index=True, return_inverse=True)
    earlier = first[back]
    table.refuse(
        log.reward != log.reward[earlier],
        "reward",
        lambda row: (
            f"this transition pays {log.reward[row]} here and {log.reward[earlier[row]]} earlier, "
            "against `rewards: fixed`. Use `rewards: random`."
        ),
    )
    if log.known.support is not None and log.terminated is not None and not log.not_markov:
        problem = (
            "this transition ends the run in some rows and not in others, which `rewards: fixed` "
            "with a `support` rules out. Use `rewards: random`."
        )
        table.refuse(log.terminated != log.terminated[earlier], None, problem)
