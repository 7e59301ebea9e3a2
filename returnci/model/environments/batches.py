"""Runs of a Gymnasium vector environment, a round at a time.

Each round resets all the copies and keeps the first run of each, however long it takes. Keeping
the runs that finish first would favour short ones. Whatever a copy does after its run is ignored,
so it does not matter on which step it resets itself.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from returnci.core.errors import InputError
from returnci.model.environments import stepping
from returnci.model.environments.agents import Agent
from returnci.numerics.segments import Floats, Mask


def is_vector(env: Any) -> bool:
    return "VectorEnv" in stepping.class_names(env) and not isinstance(env, type)


def copies(env: Any) -> list[Any]:
    """The single environments inside, where they live in this process."""
    return list(getattr(env.unwrapped, "envs", ())) if is_vector(env) else []


def time_limit(env: Any) -> int | None:
    base = env.unwrapped
    if inside := copies(env):
        return stepping.time_limit(inside[0])
    if hasattr(base, "get_attr"):
        return getattr(base.get_attr("spec")[0], "max_episode_steps", None)
    return getattr(base, "max_episode_steps", None)


def steps(env: Any, agent: Agent, seed: int | None) -> Iterator[tuple[Floats, Mask, Mask]]:
    """Each step's rewards, endings and cuts, from a reset of every copy, for as long as asked."""
    if agent.remembers and not agent.batched:
        raise InputError(
            "an agent with `reset` remembers one run, and a vector environment has several at "
            "once. Use a single environment."
        )
    mode = getattr(env.metadata.get("autoreset_mode"), "name", None)
    observations = stepping.reset(env, seed)
    agent.begin(env.num_envs)
    while True:
        observations, paid, ended, cut, _ = env.step(_actions(env, agent, observations))
        if np.shape(paid) != (env.num_envs,):
            raise InputError("the environment must pay one number for each copy at each step.")
        ended, cut = np.array(ended, dtype=bool), np.array(cut, dtype=bool)
        yield np.array(paid, dtype=float), ended, cut
        if mode == "DISABLED" and (ended | cut).any():
            observations = env.reset(options={"reset_mask": ended | cut})[0]


def _actions(env: Any, agent: Agent, observations: Any) -> Any:
    from gymnasium.vector import utils

    if agent.batched:
        return agent.act(observations)
    each = [agent.act(one) for one in utils.iterate(env.observation_space, observations)]
    space = env.single_action_space
    batch: Any = utils.create_empty_array(space, env.num_envs)
    return utils.concatenate(space, each, batch)
