"""A log's rewards and stops alone, from a table, D4RL-style arrays or a Minari dataset."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, quote
from returnci.formats import archives, containers, propensities, steps
from returnci.formats.header import plain
from returnci.formats.source import Source
from returnci.formats.table import Table, read_table
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples import streams
from returnci.samples.log import ResetRows
from returnci.samples.summed import Rewards
from returnci.samples.timing import joint

_KEY = ("model", "path")


def lacks_states(source: Source) -> bool:
    """Whether the table marks its episodes, and has no pair of columns for states."""
    parts = set(map(plain, source.columns))
    for header in containers.headers(source, _KEY):
        if "reward" in (names := header | parts) and names & {*steps.FLAGS, "episode"}:
            return not (names & {"state", "idstatefrom"} and names & {"nextstate", "idstateto"})
    return False


def from_table(
    source: Source, reset_rows: ResetRows | None, timed: bool, weights: Sequence[str] = ()
) -> Rewards:
    """`timed` says whether the step at which a reward is paid matters.

    `weights` names the columns of propensities to read.
    """
    optional, extra = ("terminated", "truncated", "episode"), (*steps.FLAGS, *steps.ENVIRONMENT)
    extra = (*sorted(extra), "state", "action")
    aliases = {"done": "terminated"}
    table = read_table(
        source, ("reward", *weights), optional, aliases=aliases, extra=extra, key=_KEY
    )
    flags, notes = steps.flag_columns(table)
    flag, ended, cut = steps.stops(flags)
    reward = table.numbers("reward") + 0.0
    table.refuse(np.abs(reward) > limits.REWARD, "reward", "it is too large. Rescale the rewards.")
    named = [name for name in (*steps.ENVIRONMENT, "episode") if name in table.columns]
    stream = None
    for name in named:
        stream = joint(table.encoded(name)[1][0], stream)
    none = np.zeros(len(reward), dtype=bool)
    stop = (none if ended is None else ended) | (none if cut is None else cut)
    before = streams.previous(stream, len(reward))
    follows = (before >= 0) & stop[before]
    if "episode" in named:
        extra_rows = _padding(table, reward, follows, stream)
        opening = np.flatnonzero(before < 0)
        follows = np.isin(np.arange(len(reward)), opening[1:])
    else:
        extra_rows = none
        table.refuse(
            follows & stop & ((reward == 0) | (reward == reward[before])),
            None,
            "this row stops straight after another, so it may be padding or a run of one step. "
            "Remove the padding, or add an `episode` column.",
        )
    if follows.any() and not reward[follows].any() and not stop[follows].any():
        if reset_rows is None and timed and reward[0] != 0:
            raise InputError(
                "every episode but the first opens with a row that pays nothing, as when a vector "
                "environment resets. Set this to `skip` if those rows are resets, or to `keep`.",
                *("model", "reset_rows"),
            )
        if reset_rows == "skip":
            extra_rows = extra_rows | follows
        elif reset_rows is None and timed:
            notes += (
                "Each episode's first row pays nothing, and was read as a step. If a vector "
                "environment wrote it at a reset, set `model.reset_rows: skip`.",
            )
    if extra_rows.any():
        notes += (f"{extra_rows.sum():,} rows were left out as padding or resets.",)
    found = Rewards(
        reward, ended, cut, stream, flag in steps.EITHER, notes, propensities.ratios(table)
    )
    return found.take(~extra_rows)


def _padding(table: Table, reward: Floats, follows: Mask, stream: Ints | None) -> Mask:
    """The rows that come after the stop of their episode."""
    assert stream is not None
    first = np.full(stream.max() + 1, len(reward))
    np.minimum.at(first, stream[follows], np.flatnonzero(follows))
    late = np.arange(len(reward)) >= first[stream]
    table.refuse(
        late & (reward != 0),
        "reward",
        "this row pays after its episode has stopped. Remove the rows after each stop, or give "
        "each run its own `episode`.",
    )
    return late


def from_arrays(path: Path) -> Rewards:
    if archives.is_minari(path):
        return _from_minari(path)
    reward = _checked(path, archives.array(path, "rewards"), "rewards")
    named = [name for name in archives.names(path) if plain(name) in steps.FLAGS]
    flags = {plain(name): _flag(path, archives.array(path, name), name, reward) for name in named}
    if not flags:
        raise InputError(f"{path} does not mark its episodes. Add `terminals` and `timeouts`.")
    flag, ended, cut = steps.stops(flags)
    found = Rewards(reward, ended, cut, None, flag in steps.EITHER)
    if (again := found.stops[1:] & found.stops[:-1] & (np.diff(reward) == 0)).any():
        raise InputError(
            f"{path}: entries {again.argmax():,} and {again.argmax() + 1:,} both stop a run and "
            "pay the same, so the second may be padding or a run of one step. Sum the episodes "
            "yourself, and give their returns."
        )
    return found


def _from_minari(path: Path) -> Rewards:
    episodes = archives.episodes(path)
    if not episodes or any(len({len(part) for part in each}) > 1 for each in episodes):
        raise InputError(f"{path}: the dataset is empty or damaged. Collect it again.")
    paid, ended, cut = map(np.concatenate, zip(*episodes, strict=True))
    reward = _checked(path, paid, "rewards")
    episode = np.repeat(np.arange(len(episodes)), [len(each[0]) for each in episodes])
    flags = _flag(path, ended, "terminations", reward), _flag(path, cut, "truncations", reward)
    return Rewards(reward, *flags, episode, either=False)


def _checked(path: Path, values: Floats, name: str) -> Floats:
    if values.ndim == 0 or len(values) == 0 or values.size != len(values):
        raise InputError(
            f"{path}: {quote(name)} has the shape {values.shape}. Give one number a step, with "
            "the episodes one after another."
        )
    numbers = values.astype(float).ravel()
    if (wrong := ~(np.abs(numbers) <= limits.REWARD)).any():
        where = f"entry {wrong.argmax():,} of {quote(name)}"
        raise InputError(f"{path}: {where} is {numbers[wrong][0]}. Correct it.")
    return numbers


def _flag(path: Path, values: Floats, name: str, reward: Floats) -> Mask:
    numbers = _checked(path, values, name)
    if len(numbers) != len(reward) or not np.isin(numbers, (0, 1)).all():
        raise InputError(f"{path}: {quote(name)} must hold one true or false for each reward.")
    return np.asarray(numbers == 1)
