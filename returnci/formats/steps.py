"""The rows of a log file that are steps, and its flags under the names that libraries give them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from returnci.core.errors import InputError
from returnci.formats import propensities
from returnci.formats.cells import Cells
from returnci.formats.source import Readable
from returnci.formats.table import ID_ALIASES, Table, read_table
from returnci.model.labels import encode
from returnci.numerics.segments import Ints, Mask
from returnci.samples import padding, resets, streams
from returnci.samples.log import Knowledge, Log, ResetRows

_REQUIRED = ("state", "reward", "next_state")
_OPTIONAL = ("action", "terminated", "truncated", "episode")
# Names in lower case, with only their letters. Of each list, the first that a file has is read.
_ENDED = ("terminated", "terminateds", "termination", "terminations", "isterminated", "isterminal")
# Some libraries set these at a time limit too.
EITHER = ("terminals", "terminal", "done", "dones", "isdone", "islast", "episodedone")
_CUT = (
    *("truncated", "truncateds", "truncation", "truncations", "istruncated", "trunc"),
    *("timelimittruncated", "infotimelimittruncated", "infostimelimittruncated", "timelimit"),
    *("timeout", "timeouts", "istimeout", "timedout", "infotimeout", "infotruncated"),
)
ENVIRONMENT = ("env", "envid", "envidx", "envindex", "environment", "worker", "workerid")
FLAGS = frozenset((*_ENDED, *EITHER, *_CUT))
_ALIASES = {**ID_ALIASES, "done": "terminated"}


@dataclass(frozen=True, eq=False)
class Steps:
    """`cells` and `log` have the same rows. `either` says that `flag` may also mark a cut."""

    cells: Table
    log: Log
    flag: str
    either: bool


def read_steps(
    path: Readable,
    section: str | None,
    known: Knowledge,
    reset_rows: ResetRows | None = None,
    one_run: bool = False,
    weights: Sequence[str] = (),
) -> Steps:
    """`section` is the part of the config that gave the path, if one did."""
    key, names = (section, "path") if section else (), (*_ENDED, *EITHER, *_CUT)
    extra = (*names, *ENVIRONMENT)
    table = read_table(
        path, (*_REQUIRED, *weights), _OPTIONAL, aliases=_ALIASES, extra=extra, key=key
    )
    header, (flags, notes) = table.headers, flag_columns(table)
    flag, ended, cut = stops(flags)
    if ended is not None and not one_run:
        # Staying put explains no ending, so a flag that may be a time limit is still doubted.
        table = table.filled("next_state", "state", ended if cut is None else ended & ~cut)
    log = _log(table, ended, cut, known, notes)
    if one_run and log.episode is None:
        log = replace(log, episode=np.zeros(len(log.state), dtype=np.intp))
    source = next((name for name in ENVIRONMENT if name in header), None)
    environment = _environments(table.cells(source)) if source else None
    if streams.newest_first(log, environment):
        rows = np.arange(len(log.state))[::-1]
        notes += (f"{path.name} has its newest row first, so it was read from the bottom up.",)
        table, log = table.take(rows), log.take(rows)
        log = _log(table, log.terminated, log.truncated, known, notes)
        environment = None if environment is None else environment[rows]
    reset, environment = resets.resets(log, environment, reset_rows)
    kept, notes = _real(table, log, environment, reset)
    if not kept.all():
        # Read again, so that a label which only those rows had is no state or action.
        table, log = table.take(kept), log.take(kept)
        log = _log(table, log.terminated, log.truncated, known, notes)
        environment = None if environment is None else environment[kept]
    log = replace(log, ratio=propensities.ratios(table), notes=(*notes, *propensities.notes(table)))
    log = streams.separated(log, environment)
    return Steps(table, log, header[flag] if flag else "terminated", flag in EITHER)


def flag_columns(table: Table) -> tuple[dict[str, Mask], tuple[str, ...]]:
    """The columns that mark stops, and the table's notes."""
    header, flags, notes = table.headers, dict[str, Mask](), table.notes
    for name in (name for name in (*_ENDED, *EITHER, *_CUT) if name in header):
        try:
            flags[name] = table.flags(name)
        except InputError:
            if name in _OPTIONAL or name in _ALIASES:
                raise
            file = table.path.name if table.path else "the table"
            notes += (f"Not read in {file}: column {header[name]!r}, which is not a flag.",)
    return flags, notes


def stops(flags: dict[str, Mask]) -> tuple[str | None, Mask | None, Mask | None]:
    """The name of the flag for endings, the endings and the cuts."""
    flag = next((name for name in (*_ENDED, *EITHER) if name in flags), None)
    cuts = [flags[name] for name in _CUT if name in flags]
    # Beside a flag for endings alone, one for either shows the cuts.
    wider = [flags[name] & ~flags[flag] for name in EITHER if flag and name in flags]
    cuts += [each for each in wider if each.any()]
    return flag, flags[flag] if flag else None, np.logical_or.reduce(cuts) if cuts else None


def _environments(cells: Cells) -> Ints:
    return encode(cells.pool)[1][0][cells.codes]


def _log(
    table: Table, ended: Mask | None, cut: Mask | None, known: Knowledge, notes: tuple[str, ...]
) -> Log:
    states, (state, after) = table.encoded("state", "next_state")
    actions, action = table.encoded("action") if "action" in table.columns else ([], None)
    episode = table.encoded("episode")[1][0] if "episode" in table.columns else None
    reward, acted = table.numbers("reward"), action[0] if action else None
    reward += 0.0  # This turns -0.0 into 0.0.
    return Log(states, actions, state, acted, reward, after, ended, cut, episode, known, notes)


def _real(
    table: Table, log: Log, environment: Ints | None, reset: Mask
) -> tuple[Mask, tuple[str, ...]]:
    """The rows that are steps, and the notes with a word on the others."""
    notes, kept = log.notes, ~reset
    if reset.any():
        notes += (
            f"{reset.sum():,} rows were left out as the resets of a vector environment: each "
            "follows a stop and leads to the next start. If they are steps, set "
            "`model.reset_rows: keep`.",
        )
        log, environment = log.take(kept), None if environment is None else environment[kept]
    log = streams.separated(log, environment)
    filler = padding.padding(log)
    if filler.any():
        notes += (f"{filler.sum():,} rows after the end of an episode were left out as padding.",)
    elif (late := padding.paid_after_ending(log)).any():
        raise table.fault(
            int(np.flatnonzero(kept)[late.argmax()]),
            "reward",
            "this row pays after its episode has ended. Remove the rows after each ending or, if "
            "they are runs of one step, give each its own `episode`.",
        )
    kept[kept] = ~filler
    return kept, notes
