"""The table of a Gymnasium environment, refused where it does not describe `step` and `reset`."""

import pickle
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from returnci.core.errors import InputError, at_key
from returnci.model.environments import probe, stepping
from returnci.model.labelled import numbers
from returnci.model.labels import Label, label
from returnci.model.outcomes import Outcomes, from_columns

Row = tuple[Any, ...]  # state, action, next state, probability, reward, terminated

_START = "initial_state_distrib"
# These environments draw each step from `P` and each start from `initial_state_distrib`.
_FAITHFUL = frozenset({"CliffWalkingEnv", "FrozenLakeEnv", "TaxiEnv"})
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


def read_environment(env: Any, own_start: bool = True) -> tuple[Outcomes, Any, int | None]:
    """The outcomes, the start distribution (None if it is not published) and the step limit.

    Without `own_start` the caller has another start, so the environment's is not read or checked.
    """
    stepping.check_single(env)
    if not hasattr(env, "unwrapped"):
        raise InputError("pass a Gymnasium environment, as `gymnasium.make` returns it.")
    base = env.unwrapped
    name = getattr(getattr(base, "spec", None), "id", type(base).__name__)
    rows = _rows(env, name)
    if getattr(base, "fickle_passenger", False) and getattr(base, "fickle_probability", 1) > 0:
        raise InputError(
            f"the table of {name} leaves out the fickle passenger, who acts only in step(), so an "
            "interval from it would not hold. Turn fickle_passenger off.",
            *("model", "options"),
        )
    described = _described(env, name)
    table = from_columns(*zip(*rows, strict=True))
    start = _start(env, table.states) if own_start else None
    step_limit = None if (limit := stepping.step_limit(env)) == np.inf else int(limit)
    _check_observations(env, described, name, list(dict.fromkeys(row[0] for row in rows)))
    if not _is_stock(described):
        _probe(described, name, rows, start, step_limit)
    return table, start, step_limit


def _is_stock(env: Any) -> bool:
    """Whether it runs Gymnasium's own `step` and `reset`, on plain attributes that stay put."""
    members = (getattr(type(env), name, None) for name in ("P", _START, "s"))
    return _runs_only(env, _FAITHFUL) and not any(hasattr(each, "__get__") for each in members)


def published(env: Any) -> tuple[list[Row], list[tuple[Any, Any]]]:
    """The table and the start as they stand now, in a form that can be compared."""
    start = _attribute(env, _START)
    return _rows(env, "the environment"), list(_items(start)) if np.iterable(start) else []


def _runs_only(layer: Any, classes: frozenset[str]) -> bool:
    """Whether its `step` and `reset` are the very code that Gymnasium gives these classes."""
    # `functools.wraps` copies a function's name and module, but not its code or globals.
    return all(
        getattr(method, "__self__", None) is layer
        and getattr(method, "__globals__", {}).get("__name__", "").startswith("gymnasium.")
        and method.__code__.co_qualname.partition(".")[0] in classes
        for method in (layer.step, layer.reset)
    )


def _own(layer: Any, name: str) -> Any:
    """An attribute of this layer, and not one that it forwards from the layer inside."""
    value = getattr(layer, name) if name in dir(layer) else None
    return value if name != "P" or isinstance(value, Mapping | list | tuple) else None


def _owner(env: Any, name: str) -> Any:
    """The outermost wrapper that has this attribute, or else the environment itself."""
    *wrappers, base = stepping.layers(env)
    return next((wrapper for wrapper in wrappers if _own(wrapper, name) is not None), base)


def _attribute(env: Any, name: str) -> Any:
    return getattr(_owner(env, name), name, None)


def _described(env: Any, name: str) -> Any:
    """The layer that the table has to describe. The wrappers outside it only watch."""
    *wrappers, base = stepping.layers(env)
    for wrapper in wrappers:
        claims = [key for key in ("P", _START) if _own(wrapper, key) is not None]
        if _runs_only(wrapper, _OBSERVERS):
            if any(_own(wrapper, key) is not _attribute(wrapper.env, key) for key in claims):
                return wrapper
        elif claims or wrapper.__dict__.keys() & {"step", "reset"}:
            return wrapper
        else:
            raise InputError(
                f"the wrapper {type(wrapper).__name__} can change what step() does, and the table "
                f"of {name} does not include it. Remove the wrapper, or give it a table `P` of "
                "its own.",
                *("model", "id"),
            )
    return base


def _check_observations(env: Any, described: Any, name: str, states: list[Any]) -> None:
    """Refuse a wrapper under which a policy for the table's states would act in the wrong ones.

    One that only encodes each state, as a one-hot vector does, leaves no room for that mistake.
    """
    outside = takewhile(lambda layer: layer is not described, stepping.layers(env))
    seen, known = states, set(states)
    for wrapper in reversed(list(outside)):
        if "ObservationWrapper" not in stepping.class_names(wrapper):
            continue
        try:
            with probe.borrowed(env):
                seen = [wrapper.observation(each) for each in seen]
            pairs = zip(states, map(probe.as_state, seen), strict=True)
            renamed = any(
                shown != state and (type(shown) is int or shown in known) for state, shown in pairs
            )
            kept = not renamed and len(set(map(pickle.dumps, seen))) == len(states)
        except Exception:  # The user's own code, which may need a run in progress.
            kept = False
        if not kept:
            raise InputError(
                f"the wrapper {type(wrapper).__name__} shows the agent other states than those of "
                f"the table of {name}, so a policy for the table would not be the one that runs. "
                "Remove the wrapper, give it a table `P` of its own, or run your agent in it.",
                *("model", "id"),
            )


def _items(container: Any, space: Any = None) -> Iterable[tuple[Any, Any]]:
    """A list with one entry for each member of a `Discrete` space is numbered as the space is."""
    if hasattr(container, "items"):
        return list(container.items())
    whole = getattr(space, "n", None) == len(container)
    return enumerate(container, int(getattr(space, "start", 0)) if whole else 0)


@at_key("model", "id")
def _rows(env: Any, name: str) -> list[Row]:
    table = _attribute(env, "P")
    if not isinstance(table, Mapping | list | tuple):
        raise InputError(
            f"{name} has no transition table (`env.unwrapped.P`), so there is no model to bound. "
            "To run your agent in it instead, set `policy: {kind: python, function: agent:act}`, "
            "or in Python pass the environment itself with a function."
        )
    owner = _owner(env, "P")
    states, choices = (getattr(owner, each, None) for each in ("observation_space", "action_space"))
    try:
        rows = [
            (state, action, next_state, probability, reward, terminated)
            for state, actions in _items(table, states)
            for action, outcomes in _items(actions, choices)
            for probability, next_state, reward, terminated in outcomes
        ]
    except (TypeError, ValueError):
        rows = []
    if not rows:
        raise InputError(
            f"`P` of {name} is not a transition table. "
            "Make P[state][action] a list of (probability, next state, reward, terminated)."
        )
    return [(*row[:4], stepping.as_reward(row[4]), row[5]) for row in rows]


def _start(env: Any, states: Sequence[Label]) -> Mapping[Any, float] | None:
    """The published start, as the probability of each state that it allows."""
    start = _attribute(env, _START)
    if start is None:
        return None
    if hasattr(start, "items"):
        start = dict(start.items())
        names, chances = list(start), numbers(list(start.values()), _START)
    elif np.isscalar(start) or (isinstance(start, tuple) and start in states):
        return {start: 1.0}
    else:
        chances = numbers(start, _START)
        if chances.ndim != 1:
            raise InputError(f"`{_START}` must give one probability a state. Set `start`.", "start")
        # With another length, such as an unused entry 0, it can only be indexed by state.
        names = list(states if len(chances) == len(states) else range(len(chances)))
    return {name: p for name, p in zip(names, chances.tolist(), strict=True) if p != 0}


def _probe(
    env: Any, name: str, rows: list[Row], start: Mapping[Any, float] | None, limit: int | None
) -> None:
    """Step an unfamiliar environment, and refuse it if it contradicts what it publishes."""
    table: probe.Table = {}
    for state, action, next_state, probability, reward, terminated in rows:
        if (chance := float(probability)) > 0:
            row = table.setdefault(state, {}).setdefault(action, {})
            outcome = (probe.as_state(next_state), reward, bool(terminated))
            row[outcome] = row.get(outcome, 0.0) + chance
    spelling = {label(state): state for state in table}
    allowed = {spelling.get(label(s), s): p for s, p in (start or {}).items() if p > 0}
    try:
        with probe.borrowed(env):
            rows_before, start_before = published(env)
            probe.check(env, table, allowed, limit)
            rows_after, start_after = published(env)
            if rows_after != rows_before or (allowed and start_after != start_before):
                raise probe.Contradiction(
                    f"`P` or `{_START}` changes as it runs. Correct the environment so that they "
                    "stay fixed, or sample it: returnci.interval(env, policy, gamma)."
                )
    except probe.Contradiction as error:
        raise InputError(
            f"the table of {name} does not describe the environment: {error}", "model", "id"
        ) from None
    except InputError as error:
        raise InputError(str(error), "model", "id") from None
    except Exception as error:  # The user's own code runs here, and may raise anything.
        raise InputError(
            f"cannot check {name} against its table: copying and stepping it raised "
            f"{type(error).__name__}: {error}. Correct it, or write the model as a table.",
            *("model", "id"),
        ) from error
