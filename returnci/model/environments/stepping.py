"""Gymnasium's interface: wrappers, vectors, what `reset` and `step` return, and agents."""

import inspect
import math
from collections.abc import Collection
from typing import Any

import numpy as np

from returnci.core.errors import InputError, quote
from returnci.numerics.segments import Floats

# The base classes of Gymnasium's and Stable-Baselines3's batches of environments.
_VECTORS = frozenset({"VectorEnv", "VecEnv"})
_FIVE = "(observation, reward, terminated, truncated, info)"
Seed = int | list[int] | None  # a list has one for each copy in a vector


def layers(env: Any) -> list[Any]:
    """The wrappers, outermost first, and then the environment itself."""
    found = [env]
    while found[-1] is not getattr(env, "unwrapped", env) and hasattr(found[-1], "env"):
        found.append(found[-1].env)
    return found


def class_names(thing: Any) -> set[str]:
    return {kind.__name__ for kind in type(thing).__mro__}


def is_vector(env: Any) -> bool:
    return "VectorEnv" in class_names(env) and not isinstance(env, type)


def size(env: Any) -> int:
    """How many runs it makes at once."""
    return env.num_envs if is_vector(env) else 1


def copies(env: Any) -> list[Any]:
    """The single environments inside a vector, where they live in this process."""
    return list(getattr(env.unwrapped, "envs", ())) if is_vector(env) else []


def in_workers(env: Any) -> bool:
    """Whether it is a vector whose copies live in other processes."""
    return is_vector(env) and "AsyncVectorEnv" in class_names(env.unwrapped)


def seeds_each(env: Any) -> bool:
    """Whether each run can have a seed. A vector that steps arrays has one for all its copies."""
    return not is_vector(env) or bool(copies(env)) or in_workers(env)


def of_workers(env: Any, name: str) -> tuple[Any, ...]:
    """Each worker's attribute, if all have it. Asking one that lacks it would end its process."""
    base = env.unwrapped
    return tuple(base.get_attr(name)) if all(base.call("has_wrapper_attr", name)) else ()


def step_limit(env: Any) -> float:
    """The tightest `TimeLimit`, or for a vector the longest of its copies'.

    `env.spec` is no guide: it may still state a limit that was removed.
    """
    if inside := copies(env):
        return max(map(step_limit, inside))
    if in_workers(env):
        return max(map(_steps, of_workers(env, "_max_episode_steps")), default=math.inf)
    if is_vector(env):
        return _steps(getattr(env.unwrapped, "max_episode_steps", None))
    limits = (getattr(wrapper, "_max_episode_steps", None) for wrapper in layers(env)[:-1])
    return min(map(_steps, limits), default=math.inf)


def _steps(limit: Any) -> float:
    return int(limit) if limit and 0 < limit < math.inf else math.inf


def check_single(env: Any) -> None:
    if isinstance(env, type):
        raise InputError(f"{env.__name__} is a class. Call it, and pass the environment it makes.")
    if class_names(env) & _VECTORS:
        raise InputError(
            f"{type(env).__name__} is a vector environment, which steps a batch of runs and "
            "restarts each by itself. Pass a single environment, as `gymnasium.make` returns it."
        )


def reset(env: Any, seed: Seed = None) -> Any:
    """The first observation of a new run."""
    try:
        result = env.reset(seed=seed)
    except Exception:
        _explain(env)
        raise
    return _read_reset(result)


def step(env: Any, action: Any) -> tuple[Any, float, bool, bool]:
    """The observation, the reward, and whether the run was terminated or truncated."""
    try:
        result = env.step(action)
    except Exception as error:
        _explain(env, action)
        space = getattr(env, "action_space", None)
        if hasattr(space, "contains") and action not in env.action_space:
            raise InputError(
                f"step() failed on the action {quote(action)}. Give an action in {space}."
            ) from error
        raise
    return _read_step(result)


def _explain(env: Any, *actions: Any) -> None:
    """Raise if the environment inside the wrappers breaks the interface.

    A wrapper unpacks what it is given, so it fails before we see what was wrong.
    """
    try:
        _read_reset(layers(env)[-1].reset())
        for action in actions:
            _read_step(layers(env)[-1].step(action))
    except InputError as error:
        raise error from None
    except Exception:  # A fault in the user's own code, which the caller reports.
        return


def _read_reset(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(
            f"the environment's reset() returned {quote(result)}. Make it return "
            f"(observation, info), and step() the 5 values {_FIVE}."
        )
    return result[0]


def _read_step(result: Any) -> tuple[Any, float, bool, bool]:
    try:
        observation, reward, terminated, truncated, _ = result
    except (TypeError, ValueError):
        raise InputError(
            f"the environment's step() returned {quote(result)}. Make it return the 5 values "
            f"{_FIVE}. Old Gym's `done` does not say whether a run ended or was cut short."
        ) from None
    paid = as_reward(reward)
    try:
        return observation, paid, bool(terminated), bool(truncated)
    except (ValueError, RuntimeError):
        raise InputError(
            f"the environment's step() gave terminated={quote(terminated)} and "
            f"truncated={quote(truncated)}. Make each a single true or false."
        ) from None


def as_reward(reward: Any) -> float:
    try:
        return float(reward.item() if isinstance(reward, np.ndarray) else reward)
    except (TypeError, ValueError, RuntimeError):  # The last is what a torch tensor raises.
        raise InputError(
            f"the environment pays the reward {quote(reward)}, which is not one number. For a "
            "vector of rewards, choose one or weigh them with gymnasium.wrappers.TransformReward, "
            "and likewise in any table `P`."
        ) from None


class Agent:
    """`predict` is called as Stable-Baselines3 evaluates: deterministically, with its state."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, type) and hasattr(given, "predict"):
            raise InputError(f"{given.__name__} is a class. Give the agent that it makes.")
        self.given, self._takes = given, _parameters(getattr(given, "predict", None))
        # A network can be called too, but only its `predict` takes plain observations.
        self.predicts = hasattr(given, "predict") and (
            "state" in self._takes or not callable(given)
        )
        if not (self.predicts or callable(given)):
            raise InputError(
                "for an environment, give a function from observation to action, or an object "
                "with `predict`."
            )
        self.deterministic = self.predicts and "deterministic" in self._takes
        self.batched = self.predicts and "state" in self._takes
        self.remembers = callable(getattr(given, "reset", None))
        self._state, self._starts = None, np.ones(1, dtype=bool)

    def begin(self, runs: int = 1) -> None:
        """Forget the last run, or the last batch of them."""
        self._state, self._starts = None, np.ones(runs, dtype=bool)
        if self.remembers:
            self.given.reset()

    def act(self, observation: Any) -> Any:
        if not self.predicts:
            return self.given(observation)
        offered = {"state": self._state, "episode_start": self._starts, "deterministic": True}
        action = self.given.predict(
            observation, **{name: offered[name] for name in offered if name in self._takes}
        )
        self._starts = np.zeros(len(self._starts), dtype=bool)
        paired = isinstance(action, tuple) and len(action) == 2
        if paired and (self.batched or action[1] is None):
            action, self._state = action
        # A table of outcomes cannot be indexed by an array, even one with no axes.
        return action[()] if isinstance(action, np.ndarray) and action.ndim == 0 else action


def _parameters(function: Any) -> Collection[str]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return ()


def runs(env: Any, agent: Agent, seed: Seed, steps: int) -> list[tuple[list[float], bool, bool]]:
    """Each copy's first run, of at most so many steps: its rewards, and its last two flags."""
    observation, rewards = reset(env, seed), list[float]()
    agent.begin(size(env))
    if is_vector(env):
        return _side_by_side(env, agent, observation, steps)
    choose = agent.act if agent.predicts else agent.given  # This only saves a call.
    for _ in range(steps):
        observation, reward, terminated, truncated = step(env, choose(observation))
        rewards.append(reward)
        if terminated or truncated:
            break
    return [(rewards, terminated, truncated)]


def _side_by_side(env: Any, agent: Agent, observations: Any, steps: int) -> list[Any]:
    if agent.remembers and not agent.batched:
        raise InputError(
            "an agent with `reset` remembers one run, and a vector environment has several at "
            "once. Use a single environment."
        )
    mode = getattr(env.metadata.get("autoreset_mode"), "name", None)
    rewards, length = list[Floats](), np.zeros(env.num_envs, dtype=int)
    terminated, truncated = np.zeros((2, env.num_envs), dtype=bool)
    while (going := ~(terminated | truncated)).any() and len(rewards) < steps:
        observations, paid, ended, cut, _ = env.step(act(env, agent, observations))
        if np.shape(paid) != (env.num_envs,):
            raise InputError("the environment must pay one number for each copy at each step.")
        ended, cut = np.array(ended, dtype=bool), np.array(cut, dtype=bool)
        rewards.append(np.array(paid, dtype=float))
        length += going
        terminated, truncated = terminated | (going & ended), truncated | (going & cut)
        if mode == "DISABLED" and (ended | cut).any():
            observations = env.reset(options={"reset_mask": ended | cut})[0]
    own = (each[:n].tolist() for each, n in zip(np.transpose(rewards), length, strict=True))
    return list(zip(own, terminated, truncated, strict=True))


def act(env: Any, agent: Agent, observations: Any) -> Any:
    """The agent's action, or in a vector one for each copy."""
    if agent.batched or not is_vector(env):
        return agent.act(observations)
    from gymnasium.vector import utils

    each = [agent.act(one) for one in utils.iterate(env.observation_space, observations)]
    space = env.single_action_space
    batch: Any = utils.create_empty_array(space, env.num_envs)
    return utils.concatenate(space, each, batch)
