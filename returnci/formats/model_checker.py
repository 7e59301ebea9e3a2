"""A model from a model checker's file: the PRISM language, JANI, DRN or UMB."""

import gzip
import json
import lzma
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from returnci.core import limits, progress
from returnci.core.errors import EntryError, InputError, at_key, listing, quote, suggestion
from returnci.formats import ahead, storm, umb
from returnci.formats.files import read_text
from returnci.formats.prism_language import ALIAS, model_type
from returnci.model import mdp
from returnci.model.ends import start_distribution
from returnci.model.labels import Label, encode
from returnci.model.outcomes import Outcomes
from returnci.numerics import segments
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.systems.finite.model import Model, Targeted

if TYPE_CHECKING:
    from returnci.systems.finite.rate_subject import RateModel

_TERM = re.compile(r"\s*(!?)\s*([^\s=!]+)\s*(?:=\s*(-?\d{1,18}|true|false)\s*)?", re.I)
_AHEAD = 8  # Speed only: so many times the states that are asked for are named at once.
_AS_BUILT = (
    "Rewards are taken as the file gives them. If the tool that wrote it replaced a random reward "
    "by its mean or dropped that of a deadlock, as Storm does, the interval is about that other "
    "model."
)


class _Built(NamedTuple):
    archive: umb.Archive
    states: Sequence[Label]
    paid: dict[str, Floats]  # by state, choice and branch
    ends: Mask
    chain: bool  # whether each choice of a state is taken equally often
    reward: str
    notes: tuple[str, ...]


def _format(path: Path) -> str:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]]
    return next((each for each in (".umb", ".drn") if each in suffixes), path.suffix.lower())


def is_continuous(path: Path) -> bool:
    """Whether the file says that it holds a CTMC. Any fault is left for the reader to name."""
    with suppress(InputError, *umb.DAMAGED):
        if (suffix := _format(path)) == ".umb":
            with umb.opened(path, path.name) as archive:
                return archive.continuous
        if suffix == ".drn":
            opener: Any = {".gz": gzip.open, ".xz": lzma.open}.get(path.suffix.lower(), open)
            with opener(path, "rb") as file:
                return bool(re.search(rb"(?im)^@type:\s*ctmc\b", file.read(limits.YAML_BYTES)))
        text = read_text(path, "model", "path")
        return (json.loads(text)["type"] if suffix == ".jani" else model_type(text)[0]) == "ctmc"
    return False


@contextmanager
def _built(
    path: Path, constants: Mapping[str, Any], reward: str | None, until: str | None, named: bool
) -> Iterator[_Built]:
    binary, explicit = _format(path) == ".umb", _format(path) == ".drn"
    if constants and (binary or explicit):
        problem = f"{path.name} is already built, and has no constants. Remove `constants`."
        raise InputError(problem, "model", "constants")
    with tempfile.TemporaryDirectory() as folder, progress.task("Building the model"):
        built = path if binary else Path(folder, "model.umb")
        label, chain, again = until and until.strip('"'), False, None
        if explicit:
            storm.export_drn(path, built)
        elif not binary:
            texts = {name: str(value).lower() for name, value in constants.items()}
            named = named or _format(path) == ".jani"
            request = storm.Request(path, read_text(path, "model", "path"), texts, reward, until)
            program = ahead.program(request, named, built.with_suffix(".nm"))
            program.export(built, named)
            reward, chain, label = program.reward, program.kind == "dtmc", until and storm.UNTIL
            again = None if named else program.export_first
        with umb.opened(built, path.name) as archive:
            paying = [*archive.names("rewards")]
            if binary or explicit:
                reward = storm.chosen_reward(paying, reward, path.name)
                paying = [reward] * (reward in paying)
            paid = {part: np.zeros(count) for part, count in archive.count.items()}
            paid["states"] += not paying  # The reward is then the time.
            for name in paying:
                for part, values in archive.rewards(name).items():
                    paid[part] += values
            states, ends = _states(archive, again), _ends(archive, label, until)
            notes = (_AS_BUILT,) if paying and (binary or explicit) else ()
            with at_key("model", "path", prefix=f"{path.name}: ", only=EntryError):
                yield _Built(archive, states, paid, ends, chain, reward or "", notes)


def load(
    path: Path,
    constants: Mapping[str, Any],
    reward: str | None,
    until: str | None,
    start: Any,
    named: bool = True,
) -> Model:
    """Unless `named`, few names of states will be asked for. That changes only the speed."""
    with _built(path, constants, reward, until, named) as built:
        process = mdp.build(_outcomes(*built[:5]), (), _start(built.archive, built.states, start))
    process = replace(process, reward_name=built.reward)
    if until is None:
        return Model(process, path.name, notes=built.notes)
    return Targeted(process, path.name, notes=built.notes, until=until)


def load_rates(
    path: Path,
    constants: Mapping[str, Any],
    reward: str | None,
    until: str | None,
    start: Any,
    named: bool = True,
) -> "RateModel":
    """As `load`, for a CTMC. A state pays for each unit of time, and a command at each jump."""
    from returnci.model import rates
    from returnci.model.rewards import RandomRewards
    from returnci.systems.finite.rate_subject import RateModel

    with _built(path, constants, reward, until, named) as built:
        archive, states, paid, over = built[:4]
        first_choice, first_branch, target, rate = archive.structure(rates=True)
        choice, (names, codes) = segments.owners(first_branch), archive.actions()
        owner = segments.owners(first_choice)
        source = owner[choice]
        rate = rate * archive.exit_rates()[source] if archive.continuous else rate
        own = np.array([name != storm.STAY for name in names])[codes][choice] & ~over[source]
        try:
            rates.check_rates(rate := np.where(own, rate, 0.0))
        except EntryError as error:
            raise EntryError(
                f"in state {quote(states[source[error.index]])}, {error.problem}", 0
            ) from None
        idle = owner[np.diff(first_branch) == 0]  # with a rate of 0
        idle = idle[np.bincount(source, rate, len(states))[idle] + over[idle] == 0]
        if len(idle) and "deadlock" in (until or ""):
            raise InputError(
                f"in state {quote(states[idle[0]])} every command has a rate of 0, which Storm "
                "does not count as a deadlock. Name the target by its variables.",
                *("model", "until"),
            )
        amounts = np.where(own, paid["choices"][choice] + paid["branches"], 0)
        income = paid["states"] * ~over
        EntryError.check(
            ~(np.abs(np.append(amounts, income)) <= limits.REWARD),
            f"a reward is not a number up to {limits.REWARD:g} in size. Correct it.",
        )
        chances, said = start_distribution(_start(archive, states, start), states)
    found = rates.chain(
        source, target, rate, RandomRewards.fixed(amounts), income, chances, 0 * rate
    )
    return RateModel(found, states, over, path.name, built.notes + said, until=until)


def _states(archive: umb.Archive, again: Callable[[Path, int], None] | None) -> Sequence[Label]:
    size = archive.count["states"]
    if again:
        return Valuations(size, [], partial(_first_variables, again, archive.name))
    return Valuations(size, variables) if (variables := archive.variables()) else range(size)


def _first_variables(
    again: Callable[[Path, int], None], name: str, count: int
) -> list[umb.Variable]:
    with tempfile.TemporaryDirectory() as folder, progress.task("Naming the states"):
        again(built := Path(folder, "first.umb"), count)
        with umb.opened(built, name) as archive:
            numbers = umb.Variable("state", np.arange(archive.count["states"]), False)
            return archive.variables() or [numbers]


def _outcomes(
    archive: umb.Archive, states: Sequence[Label], paid: dict[str, Floats], ends: Mask, chain: bool
) -> Outcomes:
    first_choice, first_branch, target, chance = archive.structure()
    names, codes = archive.actions()
    owner = segments.owners(first_choice)
    own = np.array([name != storm.STAY for name in names])[codes]
    count = np.bincount(owner[own], minlength=len(states))
    # As in PRISM, a run stays in a state that has no choice, and is paid that state's reward.
    stuck = np.flatnonzero(count == 0)
    names, blank = [*(name.removeprefix(ALIAS) for name in names), ""], len(names)
    codes = np.where(chain & (count[owner] > 1), blank, codes)[own]
    position = np.arange(len(codes)) - np.repeat(np.cumsum(count) - count, count)
    actions, action = _actions(
        names,
        np.append(codes, np.full_like(stuck, blank)),
        np.append(owner[own], stuck),
        np.append(position * (not chain), np.zeros_like(stuck)),
    )
    choice = segments.owners(first_branch)
    kept = (own & ~ends.take(owner)).take(choice)
    choice, taken = choice[kept], np.zeros(len(own), dtype=np.intp)
    state, taken[own] = owner.take(choice), action[: len(codes)]
    amount = (paid["states"].take(owner) + paid["choices"]).take(choice)
    amount += paid["branches"][kept]
    shared = chance[kept] / count.take(state) if chain and count.max() > 1 else chance[kept]
    columns: list[Any] = [state, taken.take(choice), target[kept], shared, amount]
    if len(idle := stuck[~ends[stuck]]):
        staying = action[len(codes) :][~ends[stuck]]
        stays = (idle, staying, idle, np.ones(len(idle)), paid["states"][idle])
        columns = [*map(np.concatenate, zip(columns, stays, strict=True))]
    state, action, target, chance, amount = columns
    return Outcomes(states, actions, state, action, target, chance, amount, ends[target])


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


def _actions(
    names: list[str], codes: Ints, state: Ints, position: Ints
) -> tuple[list[Label], Ints]:
    """A choice goes by its name if no other in its state has it, and else by its position."""
    labels, (place, code) = encode(range(int(position.max()) + 1), names)
    usable = np.array([isinstance(name, str) and name != "" for name in labels])
    code = code[codes]
    chosen, named = place[position], np.flatnonzero(usable[code])
    keys = state[named] * len(labels) + code[named]
    order = np.argsort(keys, kind="stable")  # They are nearly in order.
    alike = segments.runs(np.diff(keys[order]) != 0)
    alone = named[order[alike[:-1][np.diff(alike) == 1]]] if len(named) else named
    chosen[alone] = code[alone]
    used = np.bincount(chosen) > 0
    return [labels[at] for at in np.flatnonzero(used)], (np.cumsum(used) - 1)[chosen]


@at_key("start")
def _start(archive: umb.Archive, states: Sequence[Label], start: Any) -> Any:
    """In a form that `mdp.build` takes."""
    if start is None:
        initial = np.flatnonzero(marked := archive.initial())
        if len(initial) != 1:
            example = quote(states[initial[0] if len(initial) else 0])
            raise InputError(
                f"{archive.name} has {len(initial):,} initial states, and no distribution over "
                f"them. Set `start` to a state, such as {example}, or to {{state: probability}}."
            )
        return marked.astype(float)
    if not isinstance(states, Valuations):
        return start
    chances: Floats = np.zeros(len(states))
    for name, chance in (start if isinstance(start, Mapping) else {start: 1.0}).items():
        if len(found := states.matching(str(name))) != 1:
            raise InputError(
                f"{len(found):,} reachable states of {archive.name} meet {quote(name)}. "
                f"Name one, as in {quote(states[found[0] if len(found) else 0])}."
            )
        chances[found[0]] += chance
    return chances


class Valuations(Sequence[str]):
    """States named by their variables, as in `x=2 & done=false`.

    A name is written out only when it is asked for, as there may be millions. If `variables` are
    not those of all the states, `first` gives them for at least so many of the first.
    """

    def __init__(
        self,
        size: int,
        variables: list[umb.Variable],
        first: Callable[[int], list[umb.Variable]] | None = None,
    ) -> None:
        self._size, self._known, self._first = size, variables, first

    def __len__(self) -> int:
        return self._size

    def _variables(self, count: int) -> list[umb.Variable]:
        if self._first and (not self._known or len(self._known[0].values) < count):
            few = self._size <= limits.LISTED_STATES
            self._known = self._first(self._size + 1 if few else _AHEAD * (count + 1))
        return self._known

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return self._names[at]
        at = range(self._size)[at]
        return " & ".join(_term(each, int(each.values[at])) for each in self._variables(at + 1))

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def index(self, value: Any, start: int = 0, stop: int | None = None) -> int:
        return int(self.matching(value)[0])

    @cached_property
    def _names(self) -> list[str]:
        columns = []
        for variable in self._variables(self._size):
            values, codes = np.unique(variable.values, return_inverse=True)
            terms = np.array([_term(variable, value) for value in values.tolist()], dtype=object)
            columns.append(terms[codes].tolist())
        return list(map(" & ".join, zip(*columns, strict=True)))

    def matching(self, text: str) -> Ints:
        """The states with these values, which may be in any order and leave variables out."""
        found = np.ones(len(self), dtype=bool)
        known = {each.name.removeprefix(ALIAS): each for each in self._variables(self._size)}
        for term in text.split("&"):
            match = _TERM.fullmatch(term)
            if match is None or (match[1] and match[3]):
                raise InputError(f"{quote(text)} names no state. Write it as {quote(self[0])}.")
            negated, name, value = match.groups()
            if name not in known:
                raise InputError(
                    f"the model has no variable {quote(name)}. {suggestion(name, known)}"
                )
            if value is None and not known[name].boolean:
                raise InputError(f"{quote(name)} needs a value. Write it as {quote(self[0])}.")
            value = (value or ("false" if negated else "true")).lower()
            number = value == "true" if value.isalpha() else int(value)
            found &= known[name].values == number
        return np.flatnonzero(found)


def _term(variable: umb.Variable, value: int) -> str:
    name = variable.name.removeprefix(ALIAS)
    return f"{name}={str(bool(value)).lower() if variable.boolean else value}"
