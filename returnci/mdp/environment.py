"""The table of a Gymnasium environment, refused where it does not describe `step()`."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from returnci.errors import InputError
from returnci.mdp.outcomes import Outcomes, from_columns

_PROBE_STEPS = 2_000
# A faithful environment shows a given outcome this far too often with probability exp(-_SURPRISE).
_SURPRISE = 30
# A table may give its probabilities to four decimals.
_ROUNDING = 1e-3
# Wrappers that leave rewards, actions, starts and endings alone.
_OBSERVERS = frozenset(
    {
        "HumanRendering",
        "ObservationWrapper",
        "OrderEnforcing",
        "PassiveEnvChecker",
        "RecordEpisodeStatistics",
        "RecordVideo",
        "RenderCollection",
        "TimeLimit",
        "Wrapper",
    }
)


def read_environment(env: Any) -> tuple[Outcomes, Any, int | None]:
    """The outcomes, the start distribution (None if it is not published) and the step limit."""
    if not hasattr(env, "unwrapped"):
        raise InputError("pass a Gymnasium environment, as `gymnasium.make` returns it.")
    base = env.unwrapped
    name = getattr(base.spec, "id", type(base).__name__)
    if not isinstance(getattr(base, "P", None), Mapping | list):
        raise InputError(
            f"{name} has no transition table (`env.unwrapped.P`), so there is no model to bound. "
            "Use an environment that has one, or write the model as a table.",
            *("model", "id"),
        )
    if getattr(base, "fickle_passenger", False) and getattr(base, "fickle_probability", 1) > 0:
        raise InputError(
            f"the table of {name} leaves out the fickle passenger, who acts only in step(), so an "
            "interval from it would not hold. Turn fickle_passenger off.",
            *("model", "options"),
        )
    step_limit = _check_wrappers(env, name)
    rows = _rows(base.P, name)
    start = getattr(base, "initial_state_distrib", None)
    if not all(owner.__module__.startswith("gymnasium.envs.toy_text") for owner in _owners(base)):
        _probe(base, name, start)
    return from_columns(*zip(*rows, strict=True)), start, step_limit


def _owners(env: Any) -> list[type]:
    """The classes that supply `step` and `reset`."""
    return [
        next(kind for kind in type(env).__mro__ if method in vars(kind))
        for method in ("step", "reset")
    ]


def _check_wrappers(env: Any, name: str) -> int | None:
    """Refuse a wrapper that may change the return, and find the tightest step limit."""
    step_limits = []
    while env is not env.unwrapped:
        if not all(
            owner.__module__.startswith("gymnasium.") and owner.__name__ in _OBSERVERS
            for owner in _owners(env)
        ):
            raise InputError(
                f"the wrapper {type(env).__name__} can change what step() does, and the table of "
                f"{name} does not include it. Remove the wrapper, or write the model as a table.",
                *("model", "id"),
            )
        if "_max_episode_steps" in vars(env):
            step_limits.append(int(env._max_episode_steps))
        env = env.env
    return min(step_limits, default=None)


def _items(container: Any) -> Any:
    return container.items() if isinstance(container, Mapping) else enumerate(container)


def _rows(table: Any, name: str) -> list[tuple[Any, ...]]:
    try:
        rows = [
            (state, action, next_state, probability, reward, terminated)
            for state, actions in _items(table)
            for action, outcomes in _items(actions)
            for probability, next_state, reward, terminated in outcomes
        ]
    except (TypeError, ValueError):
        rows = []
    if not rows:
        raise InputError(
            f"`P` of {name} is not a transition table. "
            "Make P[state][action] a list of (probability, next state, reward, terminated).",
            *("model", "id"),
        )
    return rows


def _probe(base: Any, name: str, start: Any) -> None:
    """Step a copy of an unfamiliar environment, and refuse it if it contradicts its table."""
    table = {state: dict(_items(actions)) for state, actions in _items(base.P)}
    try:
        event = _contradiction(copy.deepcopy(base), table, start)
    except Exception as error:  # The user's own code runs here, and may raise anything.
        raise InputError(
            f"cannot check {name} against its table: copying and stepping it raised "
            f"{type(error).__name__}: {error}. Correct it, or write the model as a table.",
            *("model", "id"),
        ) from error
    if event:
        raise InputError(
            f"the table of {name} does not describe the environment: {event}. "
            "Correct the table, or write the model as a table of your own.",
            *("model", "id"),
        )


def _contradiction(env: Any, table: dict[Any, dict[Any, Any]], start: Any) -> str | None:
    """The first sign, in a random walk, that `env` does not follow the table."""
    rng = np.random.default_rng(0)
    starts = table if start is None else {state for state, p in _items(start) if p > 0}
    seen: dict[tuple[Any, Any], Counter[Any]] = defaultdict(Counter)
    over, state = True, None
    for step in range(_PROBE_STEPS):
        if over:
            state, _ = env.reset(seed=step)
            if isinstance(state, np.ndarray | dict) or state not in starts:
                return f"reset() gave state {state}, which it rules out"
        actions = list(table[state])
        action = actions[rng.integers(len(actions))]
        reached, reward, over, truncated, _ = env.step(action)
        matching = tuple(
            (p, s, r)
            for p, s, r, end in table[state][action]
            if p > 0 and s == reached and math.isclose(r, reward, rel_tol=1e-6) and end == over
        )
        if truncated or not matching:
            return (
                f"action {action} in state {state} gave state {reached}, reward {reward}, "
                f"terminated={over} and truncated={truncated}, which it rules out"
            )
        seen[state, action][matching] += 1
        state, over = reached, over or reached not in table
    return _too_frequent(seen)


def _too_frequent(seen: Mapping[tuple[Any, Any], Counter[Any]]) -> str | None:
    """An outcome seen so often that the Chernoff bound rules out luck."""
    for (state, action), counts in seen.items():
        tries = counts.total()
        for matching, count in counts.items():
            share, chance = count / tries, sum(p for p, _, _ in matching)
            if share <= chance + _ROUNDING:
                continue
            surprise = count * math.log(share / chance)
            if count < tries:
                surprise += (tries - count) * math.log((1 - share) / (1 - chance))
            if surprise > _SURPRISE:
                _, reached, reward = matching[0]
                return (
                    f"action {action} in state {state} gave state {reached} and reward {reward} "
                    f"{count} times in {tries}, where it has probability {chance:g}"
                )
    return None
