"""What a table's other columns show about its runs, whether a row is a run or a step."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import numpy as np
import scipy
from numpy.typing import NDArray

from returnci.core import limits
from returnci.core.errors import InputError, listing, quote
from returnci.core.findings import SEVERITY, Finding
from returnci.formats.asides import Naming, naming
from returnci.formats.source import Cells
from returnci.formats.table import Table, unguarded
from returnci.model.labels import encode
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.endings import SURE
from returnci.samples.log import joint

# Headers in lower case and without punctuation. Of the endings, the first that a file has is read.
_ENDED = ("terminated", "terminateds", "termination", "terminations", "isterminated", "isterminal")
# Some libraries set these at a time limit too.
EITHER = ("terminals", "terminal", "done", "dones", "isdone", "islast", "episodedone")
_CUT = (
    *("truncated", "truncateds", "truncation", "truncations", "istruncated", "trunc"),
    *("timelimittruncated", "infotimelimittruncated", "infostimelimittruncated", "timelimit"),
    *("timeout", "timeouts", "istimeout", "timedout", "infotimeout", "infotruncated"),
)
FLAGS = (*_ENDED, *EITHER, *_CUT)
ENVIRONMENT = ("env", "envid", "envidx", "envindex", "environment", "worker", "workerid")
EPISODE = re.compile(r"(episode|ep)(id|idx|index|no|num|number)?")
SEED = re.compile(r"(env|eval|episode|reset|random)?seed")
COUNT = re.compile(r"counts?|weights?|freq|frequency")
_POLICY = re.compile(r"(policy|agent|checkpoint|ckpt|algorithm|algo|model)(id|name)?")
_STOPPED = {"sequential", "interrupted"}
# Only what is refused: the share of the usual pace that is too fast, and how many runs may be.
_HASTY, _OFTEN = 0.2, 0.02


def codes(cells: Cells) -> Ints:
    """One code for each label, however it is spelled."""
    with suppress(ValueError, OverflowError):  # This only saves time.
        return encode(cells.pool.astype(np.int64))[1][0][cells.codes]
    return encode(cells.pool)[1][0][cells.codes]


def seeds(table: Table) -> NDArray[Any] | None:
    """Each row's. Of several such columns, the one that tells the most runs apart is theirs."""
    filled = [cells for cells in table.others(SEED).values() if not cells.blank.all()]
    if not filled:
        return None
    cells = max(filled, key=lambda each: len(each.pool))
    return np.where(cells.blank, "", cells.pool.astype(object)[cells.codes])


def _loosely(name: str) -> str:
    return normalize("NFKC", name).casefold().strip(" .")


def refuse_pooled(table: Table) -> None:
    """A guarantee for a mix of policies holds for none of them."""
    for name, cells in table.others(_POLICY).items():
        spelled = list(map(_loosely, cells.pool))
        code, named = encode(spelled)[1][0][cells.codes], ~cells.blank
        first = int(named.argmax())
        table.refuse(
            named & (code != code[first]),
            name,
            f"the runs are those of several policies: {listing(dict.fromkeys(cells.pool))}. Choose "
            f"one, as with `model.where: {{{quote(name)}: {quote(cells[first])}}}`. If the "
            "column names no policy, list it in `model.ignore`.",
        )


def refuse_counts(table: Table, names: re.Pattern[str], remedy: str) -> None:
    for name, cells in table.others(names).items():
        table.refuse(
            ~cells.blank & ~cells.equal("1") & ~cells.equal("1.0"),
            name,
            f"{quote(name)} may say how many times the row occurred. If so, {remedy}. If not, list "
            "it in `model.ignore`.",
        )


def repeated(table: Table, returns: Floats, episode: Ints | None = None) -> tuple[Finding, ...]:
    """A finding if rows with one seed, or one episode's number, are copies of one run.

    Equal returns alone show nothing, as the task may be deterministic. Nor does a repeated label
    alone: a seed may be that of a whole evaluation, and each worker may count its own episodes.
    A log gives the first row of each run, and its `episode`.
    """
    seeds, episodes = table.others(SEED), table.others(EPISODE)
    workers = table.others("|".join(ENVIRONMENT)).values()
    beside = list(map(codes, (*seeds.values(), *workers)))
    if episode is not None:
        episodes, beside = {table.headers["episode"]: table.columns["episode"]}, [*beside, episode]
    for named, more in ((seeds, []), (episodes, beside)):
        if not named:
            continue
        name, cells = next(iter(named.items()))
        run = joint(*map(codes, named.values()), *more)
        _, first, back = np.unique(run, return_index=True, return_inverse=True)
        again = (first[back] != np.arange(len(run))) & ~cells.blank
        same = again & (returns == returns[first[back]])
        if same.any() and _too_many(int(same.sum()), int(again.sum()), returns):
            line = int(table.lines[same.argmax()])
            sentence = (
                f"{same.sum():,} of the {len(run):,} runs repeat the {quote(name)} and the return "
                f"of an earlier one, the first on {table.counting} {line}, so one run may be "
                "counted many times. Make each run afresh, with a seed of its own. If these are "
                "separate runs, list the column in `model.ignore`."
            )
            return (Finding("repeated_runs", sentence, column=name, repeats=int(same.sum())),)
    return ()


def _too_many(same: int, again: int, returns: Floats) -> bool:
    """Whether so many repeats of a label also repeat its return that it is no chance."""
    if same == again >= len(returns) / 4:
        return True
    commonest = np.unique(returns, return_counts=True)[1].max() / len(returns)
    return bool(scipy.special.bdtrc(same - 1, again, commonest) < SURE)


def of_a_gate(table: Table) -> tuple[Finding, ...]:
    """What `certify --out` marked its runs with, since their returns cannot show it."""
    marks = {mark for cells in table.others("gate").values() for mark in map(_loosely, cells.pool)}
    withheld = (
        "The gate that made these runs withheld its verdict, for the reason in its "
        "certificate.json. Remove that cause, and run the gate again."
    )
    stopped = (
        "These runs come from a gate that was sequential or interrupted, so their number may "
        "depend on what they showed. Check them with `certify --sequential`, or make a fixed "
        "number of fresh runs."
    )
    found = [Finding(kind, withheld) for kind in SEVERITY if kind in marks - _STOPPED]
    if marks & _STOPPED and not table.source.growing:
        found.append(Finding("interrupted", stopped))
    return tuple(found)


def side_by_side(table: Table, monitor: bool) -> bool:
    """Whether the rows show that several runs were made at once, and are listed as they ended."""
    if any(codes(cells).any() for cells in table.others("|".join(ENVIRONMENT)).values()):
        return True
    chosen = table.source.where or "group" in table.columns  # The rows between are others'.
    for cells in table.others(EPISODE).values():
        with suppress(ValueError):
            steps = np.diff(cells.pool.astype(float))
            if len(cells.pool) == len(cells) and (steps < 0 if chosen else steps != 1).any():
                return True
    if not monitor:
        return False
    # Runs that overlap end sooner after one another than their steps can have taken.
    waits, lengths = np.diff(table.steps("t")), table.steps("l")[1:]
    hasty = waits * lengths.sum() < _HASTY * lengths * np.abs(waits).sum()
    return bool(hasty.sum() > _OFTEN * len(waits))


def grouped(table: Table, column: str) -> dict[str, Table]:
    """The rows with each value in the column `group`. They are text, so 1.10 is not 1.1."""
    cells = replace(table, columns={column: table.columns["group"]}).cells(column)
    table.refuse(cells.blank, column, "the run has no group. Fill it in on every row.")
    names = Cells.of(normalize("NFC", unguarded(cell.strip())) for cell in cells.pool)
    code = names.codes[cells.codes]
    if len(names.pool) > limits.GROUPS:
        problem = f"column {quote(column)} has more than {limits.GROUPS:,} groups. Choose another."
        raise InputError(f"{table.source}: {problem}")
    loose = Cells.of(map(_loosely, names.pool)).codes
    respelled = np.unique(loose, return_index=True)[1][loose] != np.arange(len(loose))
    problem = "an earlier row spells this group in another way. Use one spelling, or two names."
    table.refuse(respelled[code], column, problem)
    summary = (np.bincount(code) == 1) & [naming(name) == Naming.CLEAR for name in names.pool]
    table.refuse(summary[code], column, "this may be a summary and not a run. Delete or rename it.")
    return {name: table.take(code == at) for at, name in enumerate(names.pool)}


def stops(table: Table) -> tuple[str, Mask | None, Mask | None, tuple[str, ...]]:
    """The name of the flag for endings, if there is one, the endings, the cuts and all notes."""
    checked = table.others(SEED) | table.others(EPISODE) | table.others(_POLICY)
    checked |= {name: x for name, x in table.others("gate").items() if set(x.pool) <= _STOPPED}
    unread = [(name, cells) for name, cells in table.unread if name not in checked]
    flags, notes = dict[str, Mask](), replace(table, unread=unread).notes
    for name in (name for name in FLAGS if name in table.headers):
        try:
            flags[name] = table.flags(name)
        except InputError:
            if name in ("terminated", "truncated", "done"):
                raise
            shown = quote(table.headers[name])
            notes += (f"Not read in {table.source.name}: column {shown}, which is not a flag.",)
    flag = next((name for name in (*_ENDED, *EITHER) if name in flags), "")
    cuts = [flags[name] for name in _CUT if name in flags]
    # Beside a flag for endings alone, one for either shows the cuts.
    cuts += filter(np.any, (flags[name] & ~flags[flag] for name in EITHER if name in flags))
    return flag, flags.get(flag), np.logical_or.reduce(cuts) if cuts else None, notes
