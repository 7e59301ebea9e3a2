"""Step an environment to find where it contradicts its table. Finding nothing proves nothing."""

import copy
import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy

from returnci.model.environments import stepping

Outcome = tuple[Any, float, bool]  # next state, reward, terminated
Table = dict[Any, dict[Any, dict[Outcome, float]]]  # state, action, outcome: probability

# These trade time against the chance of finding a difference. No bound rests on them.
_RESETS = 4_000
_STEPS = 2_000
_MOST_ROUNDS = 12
_DISCOUNT = 0.99  # The search prefers an unseen outcome that is near.
_REWARD_TOLERANCE = 1e-6  # A reward may have passed through single precision.
# Each likelihood ratio raises a false alarm with probability at most exp(-_SURPRISE), by Ville's
# inequality, however the rows were chosen. No interval's level rests on it.
_SURPRISE = 25
# The alternatives are Dirichlet laws centred on the stated probabilities, from far to near. They
# decide only what is noticed.
_CONCENTRATIONS = np.array([0.3, 3.0, 30.0, 300.0])

_CORRECT = "Correct the table, or sample the environment: returnci.interval(env, policy, gamma)."
_CORRECT_START = "Correct the distribution (`initial_state_distrib`), or set `start`."
_CUT = (
    "step() gave truncated=True at step {0:,}, a limit that no TimeLimit states. Correct the "
    "environment. If every run is cut there, pass the option max_episode_steps={0}, or wrap it in "
    "gymnasium.wrappers.TimeLimit(env, {0}). If a cut comes at no fixed step and ends the run, "
    "make it an outcome with terminated=True in both step() and the table. Otherwise remove it."
)


class Contradiction(Exception):
    """What the environment did, and the remedy."""


def check(env: Any, table: Table, start: Mapping[Any, float] | None, limit: int | None) -> None:
    """Raise Contradiction if runs of up to `limit` steps depart from the table or the start."""
    walk = _Walk(env, table, start, limit)
    walk.go(lambda state: walk.random.choice(list(table[state])))
    walk.check_frequencies()
    for _ in range(_RESETS if start else 0):
        walk.restart()
    # Keep the run going, to show what depends on its length.
    walk.go(walk.greedy(exploring=False))
    # Head for the outcomes not yet seen, such as a goal that chance would never reach.
    exploring = walk.greedy(exploring=True)
    for _ in range(_MOST_ROUNDS):
        found = sum(map(len, walk.seen.values()))
        walk.go(exploring)
        if sum(map(len, walk.seen.values())) == found:
            break
    walk.check_frequencies()


@contextmanager
def borrowed(env: Any) -> Iterator[None]:
    """Let `env` run on copies of its attributes, and then give it back the originals.

    A copy of the environment would not do: `deepcopy` rebuilds an `EzPickle` from its arguments,
    and a function patched onto an environment goes on using the original.
    """
    parts = _parts(env, {})
    originals = {key: part.__dict__ for key, part in parts.items()}
    memo = dict(parts)
    copies = {key: _attributes(part, memo) for key, part in parts.items()}
    try:
        for key, part in parts.items():
            part.__dict__ = copies[key]
            if "render_mode" in copies[key]:
                copies[key]["render_mode"] = None
        yield
    finally:
        for key, part in parts.items():
            part.__dict__ = originals[key]


def _parts(env: Any, found: dict[int, Any]) -> dict[int, Any]:
    """The environment, and the environments and `EzPickle` objects that it holds, by id."""
    found[id(env)] = env
    for value in env.__dict__.values():
        if id(value) not in found and stepping.class_names(value) & {"Env", "EzPickle"}:
            _parts(value, found)
    return found


def _attributes(part: Any, memo: dict[int, Any]) -> dict[str, Any]:
    copies = dict(part.__dict__)
    for name, value in part.__dict__.items():
        try:
            copies[name] = copy.deepcopy(value, memo)
        except Exception:
            # A class that copies itself does so because it holds such things, so they are shared.
            if not (hasattr(part, "__setstate__") or hasattr(part, "__deepcopy__")):
                raise
    return copies


def as_state(observation: Any) -> Any:
    if type(observation) is int:
        return observation
    if isinstance(observation, np.ndarray | np.generic) and observation.size == 1:
        return observation.item()
    return observation if isinstance(observation, Hashable) else repr(observation)


class _Walk:
    """Runs of an environment, each step of which is held against the table."""

    def __init__(
        self, env: Any, table: Table, start: Mapping[Any, float] | None, limit: int | None
    ) -> None:
        self.env, self.table, self.start, self.limit = env, table, start, limit
        # The environment draws from numpy, so these draws are unrelated to its own.
        self.random = random.Random(0)
        self.starts: Counter[Any] = Counter()
        self.seen: dict[tuple[Any, Any], Counter[Outcome]] = defaultdict(Counter)

    def greedy(self, exploring: bool) -> Callable[[Any], Any]:
        """By optimistic values, lowered on each visit as in real-time dynamic programming."""
        values: dict[Any, float] = defaultdict(lambda: 1.0)
        discount = _DISCOUNT if exploring else 1.0

        def worth(state: Any, action: Any) -> float:
            seen, total = self.seen[state, action], 0.0
            for outcome, chance in self.table[state][action].items():
                if exploring and outcome not in seen:
                    total += chance
                elif not outcome[2]:
                    total += chance * discount * values[outcome[0]]
            return total

        def choose(state: Any) -> Any:
            worths = {action: worth(state, action) for action in self.table[state]}
            values[state] = best = max(worths.values())
            return self.random.choice([action for action in worths if worths[action] >= best])

        return choose

    def restart(self) -> Any:
        state = as_state(stepping.reset(self.env, None if self.starts else 0))
        if state not in self.table or (self.start and state not in self.start):
            remedy = _CORRECT_START if state in self.table else _CORRECT
            raise Contradiction(f"reset() gave state {state}, which it rules out. {remedy}")
        self.starts[state] += 1
        return state

    def go(self, choose: Callable[[Any], Any]) -> None:
        state, age = None, 0
        for _ in range(_STEPS):
            if age == 0:
                state = self.restart()
            (state, _, ended), truncated = self._step(state, choose(state))
            age += 1
            if truncated and not ended and age != self.limit:
                raise Contradiction(_CUT.format(age))
            if ended or truncated or age == self.limit or state not in self.table:
                age = 0

    def _step(self, state: Any, action: Any) -> tuple[Outcome, bool]:
        observation, reward, ended, truncated = stepping.step(self.env, action)
        reached, row = as_state(observation), self.table[state][action]
        outcome = (reached, reward, ended)
        if outcome not in row:
            alike = [each for each in row if (each[0], each[2]) == (reached, ended)]
            outcome = min(alike, key=lambda each: abs(each[1] - reward), default=outcome)
        if outcome not in row or not math.isclose(outcome[1], reward, rel_tol=_REWARD_TOLERANCE):
            raise Contradiction(
                f"action {action} in state {state} gave state {reached}, reward {reward:.10g} and "
                f"terminated={ended}, which it rules out. {_CORRECT}"
            )
        self.seen[state, action][outcome] += 1
        return outcome, truncated

    def check_frequencies(self) -> None:
        if self.start and (odd := _misfit({"reset": (self.starts, self.start)})):
            _, state, how_often = odd
            raise Contradiction(f"reset() gave state {state} {how_often}. {_CORRECT_START}")
        rows = {(s, a): (counts, self.table[s][a]) for (s, a), counts in self.seen.items()}
        if odd := _misfit(rows):
            (state, action), (reached, reward, _), how_often = odd
            raise Contradiction(
                f"action {action} in state {state} gave state {reached} and reward {reward:.10g} "
                f"{how_often}. {_CORRECT}"
            )


def _misfit(
    rows: Mapping[Any, tuple[Counter[Any], Mapping[Any, float]]],
) -> tuple[Any, Any, str] | None:
    """If luck cannot explain one row's counts, or all rows' together: the worst row, its worst
    outcome, and how often that came. Every outcome counted must have a positive probability.
    """
    ratios = {key: _log_ratios(*row) for key, row in rows.items() if row[0] and len(row[1]) > 1}
    if not ratios or np.max([*ratios.values(), sum(ratios.values())]) <= _SURPRISE:
        return None
    counts, chances = rows[key := max(ratios, key=lambda key: ratios[key].max())]
    worst = max(counts, key=lambda each: counts[each] - counts.total() * chances[each])
    seen = f"{counts[worst]} times in {counts.total()}"
    return key, worst, f"{seen}, where it has probability {chances[worst]:g}"


def _log_ratios(counts: Counter[Any], chances: Mapping[Any, float]) -> Any:
    """Of the likelihood of the counts under each alternative, to that under the chances."""
    count, chance = np.array([(n, chances[outcome]) for outcome, n in counts.items()]).T
    chance, log_gamma = chance / sum(chances.values()), scipy.special.gammaln
    prior = np.outer(_CONCENTRATIONS, chance)
    each = log_gamma(prior + count) - log_gamma(prior) - count * np.log(chance)
    return each.sum(axis=1) - log_gamma(_CONCENTRATIONS + count.sum()) + log_gamma(_CONCENTRATIONS)
