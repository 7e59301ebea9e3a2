"""A log's rewards and stops alone, from a table, D4RL-style arrays or a Minari dataset."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, quote
from returnci.formats import archives, containers, propensities, steps
from returnci.formats.header import plain
from returnci.formats.source import Source
from returnci.formats.stateless import Rows
from returnci.formats.table import Table, read_table
from returnci.numerics.segments import Floats, Mask
from returnci.samples.log import ResetRows
from returnci.samples.summed import Rewards
from returnci.samples.timing import joint

_KEY = ("model", "path")
_CLOCKS = ("step", "timestep", "t")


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
    extra = (*sorted(extra), *_CLOCKS, "state", "action")
    aliases = {"done": "terminated"}
    table = read_table(
        source, ("reward", *weights), optional, aliases=aliases, extra=extra, key=_KEY
    )
    flags, notes = steps.flag_columns(table)
    flag, ended, cut = steps.stops(flags)
    reward = table.numbers("reward") + 0.0
    table.refuse(np.abs(reward) > limits.REWARD, "reward", "it is too large. Rescale the rewards.")
    environment = None
    for name in (name for name in steps.ENVIRONMENT if name in table.columns):
        environment = joint(table.encoded(name)[1][0], environment)
    rows = Rows(
        Rewards(reward, ended, cut, None, flag in steps.EITHER, notes),
        lambda wrong, problem: table.refuse(wrong, None, problem),
        environment,
        table.encoded("episode")[1][0] if "episode" in table.columns else None,
        _clock(table),
    )
    found, kept = rows.steps(reset_rows, timed)
    if not weights:
        return found
    table = table.take(kept)  # Padding need have no propensity.
    notes = (*found.notes, *propensities.notes(table))
    return replace(found, ratio=propensities.ratios(table), notes=notes)


def _clock(table: Table) -> Floats | None:
    """The first column that may number the steps."""
    for name in (name for name in _CLOCKS if name in table.columns):
        with suppress(InputError):
            if ((numbers := table.numbers(name)) % 1 == 0).all():
                return numbers
    return None


def from_arrays(path: Path, reset_rows: ResetRows | None, timed: bool) -> Rewards:
    """The arguments are as for `from_table`."""

    def refuse(wrong: Mask, problem: str) -> None:
        if wrong.any():
            remedy = "Or sum the episodes yourself, and give their returns."
            raise InputError(f"{path}, entry {wrong.argmax():,}: {problem} {remedy}")

    found = _from_minari(path) if archives.is_minari(path) else _from_flat(path)
    return Rows(found, refuse, episode=found.stream).steps(reset_rows, timed)[0]


def _from_flat(path: Path) -> Rewards:
    reward = _checked(path, archives.array(path, "rewards"), "rewards")
    named = [name for name in archives.names(path) if plain(name) in steps.FLAGS]
    flags = {plain(name): _flag(path, archives.array(path, name), name, reward) for name in named}
    if not flags:
        raise InputError(f"{path} does not mark its episodes. Add `terminals` and `timeouts`.")
    flag, ended, cut = steps.stops(flags)
    return Rewards(reward, ended, cut, None, flag in steps.EITHER)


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
