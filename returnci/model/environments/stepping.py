"""Gymnasium's interface: the wrappers around an environment, and what `reset` and `step` return."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from returnci.core.errors import InputError, quote

# The base classes of Gymnasium's and Stable-Baselines3's batches of environments.
_VECTORS = frozenset({"VectorEnv", "VecEnv"})
_FIVE = "(observation, reward, terminated, truncated, info)"


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the environment itself."""
    found = [env]
    while found[-1] is not getattr(env, "unwrapped", env) and hasattr(found[-1], "env"):
        found.append(found[-1].env)
    return found


def class_names(thing: Any) -> set[str]:
    return {kind.__name__ for kind in type(thing).__mro__}


def time_limit(env: Any) -> int | None:
    """The tightest `TimeLimit`. `env.spec` knows only the outermost, or none."""
    limits = (getattr(wrapper, "_max_episode_steps", None) for wrapper in layers(env)[:-1])
    return min((int(limit) for limit in limits if limit and limit < np.inf), default=None)


def check_single(env: Any) -> None:
    if isinstance(env, type):
        raise InputError(f"{env.__name__} is a class. Call it, and pass the environment it makes.")
    if class_names(env) & _VECTORS:
        raise InputError(
            f"{type(env).__name__} is a vector environment, which steps a batch of runs and "
            "restarts each by itself. Pass a single environment, as `gymnasium.make` returns it."
        )


def reset(env: Any, seed: int | None = None) -> Any:
    """The first observation of a new run."""
    try:
        result = env.reset(seed=seed)
    except Exception:
        _explain(env, lambda layer: _read_reset(_seeded_reset(layer)))
        raise
    return _read_reset(result)


def step(env: Any, action: Any) -> tuple[Any, float, bool, bool]:
    """The observation, the reward, and whether the run was terminated or truncated."""
    try:
        result = env.step(action)
    except Exception as error:
        _explain(env, lambda layer: _first_step(layer, action))
        space = getattr(env, "action_space", None)
        if hasattr(space, "contains") and action not in env.action_space:
            raise InputError(
                f"step() failed on the action {quote(action)}. Give an action in {space}."
            ) from error
        raise
    return _read_step(result)


def _explain(env: Any, call: Callable[[Any], Any]) -> None:
    """Raise for the innermost layer that breaks the interface, if any does.

    A wrapper unpacks what it is given, so it fails before we see what was wrong.
    """
    for layer in reversed(layers(env)):
        try:
            with warnings.catch_warnings(action="ignore"):
                call(layer)
        except InputError as error:
            raise error from None
        except Exception:  # A fault in the user's own code, which the caller reports.
            continue


def _seeded_reset(env: Any) -> Any:
    try:
        return env.reset(seed=0)
    except TypeError as error:
        if "'seed'" not in str(error):
            raise
        raise InputError(
            "the environment's reset() takes no seed, as in old Gym. Define it as "
            "reset(self, *, seed=None, options=None), returning (observation, info)."
        ) from None


def _first_step(env: Any, action: Any) -> None:
    env.reset()
    _read_step(env.step(action))


def _count(result: Any) -> int:
    return len(result) if isinstance(result, tuple | list) else 1


def _read_reset(result: Any) -> Any:
    if _count(result) != 2:
        raise InputError(
            f"the environment's reset() returned {quote(result)}. Make it return "
            f"(observation, info), and step() the 5 values {_FIVE}."
        )
    return result[0]


def _wrong_count(count: int) -> str:
    if count == 4:
        return (
            "the environment's step() returned 4 values, as in old Gym, whose `done` does not say "
            f"whether a run ended or was cut short. Make it return the 5 values {_FIVE}."
        )
    return (
        f"the environment's step() returned {count} value{'' if count == 1 else 's'}. Make it "
        f"return the 5 values {_FIVE}, with anything else, such as a cost, in `info`."
    )


def _read_step(result: Any) -> tuple[Any, float, bool, bool]:
    try:
        observation, reward, terminated, truncated, _ = result
    except (TypeError, ValueError):
        raise InputError(_wrong_count(_count(result))) from None
    try:
        paid = float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError, RuntimeError):  # The last is what a torch tensor raises.
        raise InputError(
            f"the environment paid the reward {quote(reward)}, which is not one number. For a "
            "vector of rewards, choose one or weigh them with gymnasium.wrappers.TransformReward."
        ) from None
    try:
        return observation, paid, bool(terminated), bool(truncated)
    except (ValueError, RuntimeError):
        raise InputError(
            f"the environment's step() gave terminated={quote(terminated)} and "
            f"truncated={quote(truncated)}. Make each a single true or false."
        ) from None
