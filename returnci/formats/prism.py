"""A model from a model checker's file: the PRISM language, JANI, DRN or UMB."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core import progress
from returnci.core.errors import EntryError, InputError, listing, quote
from returnci.formats import storm, umb
from returnci.formats.valuations import Valuations
from returnci.model import mdp
from returnci.model.labels import Label, encode
from returnci.model.outcomes import Outcomes
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.systems.finite.model import Model
from returnci.systems.finite.targeted import Targeted

_OVERLAP = "overlap_guards"  # Storm's label for the states of a DTMC that enable several commands
_DEADLOCK = "deadlock"  # the label of the states that enable none
_AVERAGED = (
    "Rewards are taken as the file gives them. If the tool that wrote it replaced a random reward "
    "by its mean, as Storm does by default, the interval is about that other model."
)


def load(
    path: Path, constants: Mapping[str, Any], reward: str | None, until: str | None, start: Any
) -> Model:
    suffixes = [suffix.lower() for suffix in path.suffixes]
    binary, explicit = ".umb" in suffixes[-2:], ".drn" in suffixes[-2:]
    if constants and (binary or explicit):
        problem = f"{path.name} is already built, and has no constants. Remove `constants`."
        raise InputError(problem, "model", "constants")
    with tempfile.TemporaryDirectory() as folder, progress.task("Building the model"):
        built = path if binary else Path(folder, "model.umb")
        if explicit:
            storm.export_drn(path, built)
        elif not binary:
            storm.export(path, constants, reward, until, built)
        with umb.opened(built, path.name) as archive:
            if binary or explicit:
                label = until and until.strip('"')
                return _model(archive, reward, label, until, start, (_AVERAGED,))
            return _model(archive, None, until and storm.UNTIL, until, start, ())


def _model(
    archive: umb.Archive,
    reward: str | None,
    label: str | None,
    until: str | None,
    start: Any,
    notes: tuple[str, ...],
) -> Model:
    """`label` marks the states that meet `until` in the archive."""
    first_choice, first_branch, target, chance = archive.structure()
    variables = archive.variables()
    states = Valuations(variables) if variables else range(len(first_choice) - 1)
    ends = _ends(archive, label, until)
    choice, owner = segments.owners(first_branch), segments.owners(first_choice)
    paid = archive.rewards(storm.chosen_reward([*archive.names("rewards")], reward, archive.name))
    if "choices" in paid:
        _refuse_overlap(archive, states, ends)
    if "states" in paid:
        notes += _deadlock_notes(archive, states, ~ends & (paid["states"] == 0))
    by = {"states": owner[choice], "choices": choice, "branches": np.arange(len(target))}
    amount = sum((values[by[part]] for part, values in paid.items()), np.zeros(len(target)))
    actions, action = _actions(*archive.actions(), first_choice)
    table = Outcomes(
        states, actions, by["states"], action[choice], target, chance, amount, ends[target]
    )
    try:
        built = mdp.build(table.take(~ends[table.state]), (), _start(archive, states, start))
    except EntryError as error:
        raise InputError(f"{archive.name}: {error.problem}", "model", "path") from None
    if until is None:
        return Model(built, archive.name, notes=notes)
    return Targeted(built, archive.name, notes=notes, until=until)


def _ends(archive: umb.Archive, label: str | None, until: str | None) -> Mask:
    if label is None:
        return np.zeros(archive.count["states"], dtype=bool)
    if label not in (labels := archive.names("aps")):
        raise InputError(
            f"{archive.name} has no label {quote(label)}, and in a built model `until` cannot be "
            f"an expression. Its labels are {listing(labels) or 'none'}.",
            *("model", "until"),
        )
    if not (ends := archive.label(label)).any():
        problem = f"no reachable state of {archive.name} meets {quote(until)}. Correct `until`."
        raise InputError(problem, "model", "until")
    return ends


def _refuse_overlap(archive: umb.Archive, states: Sequence[Label], ends: Mask) -> None:
    if _OVERLAP in archive.names("aps") and (mixed := archive.label(_OVERLAP) & ~ends).any():
        state = quote(states[int(mixed.argmax())])
        raise InputError(
            f"{archive.name}: several commands are enabled at once in state "
            f"{state}, so a reward on commands is random, and Storm would "
            "replace it by its mean. Make the guards exclusive, or declare the model an `mdp` and "
            "use `policy: uniform`, which is the same process with each reward kept.",
            *("model", "path"),
        )


def _deadlock_notes(archive: umb.Archive, states: Sequence[Label], unpaid: Mask) -> tuple[str, ...]:
    """Storm drops the reward of a deadlocked state, and does not tell whether there was one."""
    if _DEADLOCK in archive.names("aps") and (stuck := archive.label(_DEADLOCK) & unpaid).any():
        return (
            f"No command is enabled in state {quote(states[int(stuck.argmax())])}. As in Storm, "
            "such a state pays nothing, whatever its state reward. To have that paid at every "
            "step, as in PRISM, give it a command that stays there.",
        )
    return ()


def _actions(names: list[str], codes: Ints, first_choice: Ints) -> tuple[list[Label], Ints]:
    """A choice goes by its name if no other in its state has it, and else by its position."""
    state = segments.owners(first_choice)
    position = np.arange(len(codes)) - first_choice[state]
    positions = range(int(position.max()) + 1)
    if len(positions) == 1 and len(names) == 1:
        return [names[0] or 0], position
    labels, (place, code) = encode(positions, names)
    usable = np.array([isinstance(name, str) and name != "" for name in labels])
    code = code[codes]
    keys = state * len(labels) + code
    _, pair, count = np.unique(keys, return_inverse=True, return_counts=True)
    chosen = np.where(usable[code] & (count[pair] == 1), code, place[position])
    used = np.bincount(chosen) > 0
    return [labels[at] for at in np.flatnonzero(used)], (np.cumsum(used) - 1)[chosen]


def _start(archive: umb.Archive, states: Sequence[Label], start: Any) -> Any:
    """In a form that `mdp.build` takes."""
    if start is None:
        initial = np.flatnonzero(marked := archive.initial())
        if len(initial) != 1:
            example = quote(states[initial[0] if len(initial) else 0])
            raise InputError(
                f"{archive.name} has {len(initial):,} initial states, and no distribution over "
                f"them. Set `start` to a state, such as {example}, or to {{state: probability}}.",
                "start",
            )
        return marked.astype(float)
    if not isinstance(states, Valuations):
        return start
    chances: Floats = np.zeros(len(states))
    for name, chance in (start if isinstance(start, Mapping) else {start: 1.0}).items():
        try:
            found = states.matching(str(name))
        except InputError as error:
            raise InputError(str(error), "start") from None
        if len(found) != 1:
            raise InputError(
                f"{len(found):,} reachable states of {archive.name} meet {quote(name)}. "
                f"Name one, as in {quote(states[found[0] if len(found) else 0])}.",
                "start",
            )
        chances[found[0]] += chance
    return chances
