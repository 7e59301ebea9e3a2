"""Evidence that an agent's runs in an environment are not independent runs of one system.

Each check looks for a cause, and does not weigh the returns. Finding none proves nothing.
"""

import gc
import random
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from returnci.core.findings import Finding
from returnci.model.environments import stepping
from returnci.model.environments.stepping import Agent

# Minigrid's bonuses count visits over all runs and its `ReseedWrapper` cycles through seeds.
# Stable-Baselines3's `EpisodicLifeEnv` begins a run where the last one stopped.
_REMEMBERING = frozenset({"ActionBonus", "EpisodicLifeEnv", "PositionBonus", "ReseedWrapper"})
_STATISTICS = {"return_rms": "NormalizeReward", "obs_rms": "NormalizeObservation"}
_FREEZE = "Remove it, or freeze it by setting its `update_running_mean` to False."
# A coincidence must come this often before it counts, which luck does about once in a million.
_REPEATS = 20
# These trade time against the chance of noticing. No bound rests on them.
_KEPT_CALLS = 256
_REMAKES, _COMPARED_RUNS, _COMPARED_STEPS = 12, 16, 500


def _same(first: Any, second: Any, exact: bool = False) -> bool:
    from gymnasium.utils.env_checker import data_equivalence

    return bool(data_equivalence(first, second, exact))


def carried_state(env: Any, counts_before: dict[str, Any]) -> list[Finding]:
    """The wrappers that are known to remember earlier runs, once some runs have been made."""
    layers = [layer for each in (env, *stepping.copies(env)) for layer in stepping.layers(each)]
    remedies = {type(layer).__name__: why for layer in layers if (why := _remedy(layer))}
    if stepping.in_workers(env):
        names = re.findall(r"\w+", " ".join(env.unwrapped.call("__str__")))
        remedies |= {name: "Remove it." for name in names if name in _REMEMBERING}
        moved = (name for name, now in counts(env).items() if not now or now != counts_before[name])
        remedies |= dict.fromkeys(moved, _FREEZE)
    return [
        Finding(
            "carried_state",
            f"{name} carries state from one run to the next, so the runs are not independent and "
            f"alike. {remedy}",
            wrapper=name,
        )
        for name, remedy in remedies.items()
    ]


def counts(env: Any) -> dict[str, Any]:
    """How much the running statistics in other processes have seen. Their wrappers are hidden."""
    return {
        wrapper: [each.count for each in stepping.of_workers(env, name)]
        for name, wrapper in _STATISTICS.items()
        if stepping.in_workers(env) and any(env.unwrapped.call("has_wrapper_attr", name))
    }


def _remedy(layer: Any) -> str | None:
    if stepping.class_names(layer) & _REMEMBERING:
        return "Remove it."
    # `NormalizeReward`, `NormalizeObservation`, and whatever is built like them.
    attributes = getattr(layer, "__dict__", {}).values()
    if not any("RunningMeanStd" in stepping.class_names(value) for value in attributes):
        return None
    if not hasattr(layer, "update_running_mean"):
        return "Remove its running statistics."
    return _FREEZE if layer.update_running_mean else None


class _Recording:
    """A run's actions and all that they led to. That of a vector stops with its first copy."""

    def __init__(self, env: Any, agent: Agent, steps: int, seed: int | None = None) -> None:
        observation = stepping.reset(env, seed)
        agent.begin(stepping.size(env))
        self.seed, self.seen = seed, [deepcopy(observation)]
        self.actions: list[Any] = []
        for _ in range(steps):
            action = stepping.act(env, agent, observation)
            self.actions.append(deepcopy(action))
            observation, _, terminated, truncated = outcome = env.step(action)[:4]
            self.seen.append(deepcopy(outcome))
            if np.any(terminated) or np.any(truncated):
                break

    def repeats_in(self, env: Any) -> bool:
        outcomes = (env.step(deepcopy(action))[:4] for action in self.actions)
        return all(map(_same, self.seen, chain([stepping.reset(env, self.seed)], outcomes)))


def fixed_seed(
    env: Any, agent: Agent, steps: int, runs: int, rng: np.random.Generator
) -> list[Finding]:
    """Whether resets go through the same seeds again and again, and those decide the luck.

    To learn the second, as many runs as were made are each repeated with other seeds.
    """
    if not stepping.class_names(env) & {"Env", "VectorEnv"} or "gymnasium" not in sys.modules:
        return []

    def seeds() -> str:
        with _seeds(env) as used:
            stepping.reset(env)
        return repr(used) if used else ""

    def repeats(run: _Recording, seeds: list[Any]) -> bool:
        with _seeds(env, seeds):
            return run.repeats_in(env)

    def depends_on_the_seed() -> bool:
        with _seeds(env) as own:
            run = _Recording(env, agent, steps)
        others = rng.integers(2**31, size=len(own)).tolist()
        return all(not repeats(run, others) and repeats(run, own) for _ in range(_REPEATS))

    hidden = stepping.in_workers(env) and _workers_have_drawn(env)
    found = hidden and _cycles(partial(_workers_seeds, env, rng), runs)
    if not (found or (_cycles(seeds, runs) and any(depends_on_the_seed() for _ in range(runs)))):
        return []
    sentence = (
        "The environment is random, and each reset() seeds it as an earlier one did, so the same "
        "luck is counted many times. Remove the fixed seed, and pass on the one that reset() gets."
    )
    return [Finding("repeated_runs", sentence)]


def _cycles(seeds: Callable[[], str], runs: int) -> bool:
    """Whether the seeds of successive resets come round. They are "" where there are none."""
    if not (first := seeds()):
        return False
    found = [first, *(seeds() for _ in range(runs + _REPEATS))]
    period = len(set(found))
    return len(found) - period > _REPEATS and found[period:] == found[:-period]


@contextmanager
def _seeds(env: Any, instead: Iterable[Any] = ()) -> Iterator[list[Any]]:
    """List each seed that reaches the environment or a shared generator, or use these instead."""
    from unittest.mock import patch

    from gymnasium.utils import seeding

    used: list[Any] = []
    supply = iter(instead)

    def change(seed: Any) -> Any:
        if seed is not None:
            used.append(seed := next(supply, seed))
        return seed

    def seeder(original: Any, seed: Any = None, *rest: Any, **keys: Any) -> Any:
        return original(change(seed), *rest, **keys)

    def reset(original: Any, seed: Any = None, **keys: Any) -> Any:
        return original(seed=change(seed), **keys)

    bases = [(each.unwrapped, "reset", reset) for each in (env, *stepping.copies(env))]
    shared = [(seeding, "np_random", seeder), (np.random, "seed", seeder), (random, "seed", seeder)]
    with ExitStack() as stack:
        for owner, name, through in (*bases, *shared):
            stack.enter_context(patch.object(owner, name, partial(through, getattr(owner, name))))
        yield used


def _workers_have_drawn(env: Any) -> bool:
    """No run can be repeated with other seeds in another process, so any draw counts as chance."""
    pairs = zip(*map(env.unwrapped.get_attr, ("np_random", "np_random_seed")), strict=True)
    return any(
        seed >= 0 and now.bit_generator.state != np.random.default_rng(seed).bit_generator.state
        for now, seed in pairs
    )


def _workers_seeds(env: Any, rng: np.random.Generator) -> str:
    base = env.unwrapped
    fresh = list(map(np.random.default_rng, rng.integers(2**63, size=env.num_envs)))
    base.set_attr("np_random", fresh)  # Gymnasium then gives the seed as -1.
    stepping.reset(env)
    found = base.get_attr("np_random_seed")
    return repr(found) if max(found) >= 0 else ""


def start_alike(env: Any) -> bool:
    """Whether all the copies in a vector show the same first observation."""
    from gymnasium.vector import utils

    first, *rest = utils.iterate(env.observation_space, stepping.reset(env, 0))
    return all(_same(first, other, exact=True) for other in rest)


def drawn_when_made(name: str) -> Finding:
    sentence = (
        f"{name} has another table or start each time it is made, so one of them says nothing "
        "sure of the next. Fix the draw with an option, such as a seed, or make it in reset()."
    )
    return Finding("random_table", sentence, id=name)


def differs_when_remade(env: Any, remake: Callable[[], Any], agent: Agent, steps: int) -> bool:
    """Whether some seed and actions always give one run here, and never in one that is made anew.

    An environment that merely ignores the seed repeats a run no better than another does.
    """
    runs: list[_Recording] = []
    for seed in range(_COMPARED_RUNS):
        if (left := _COMPARED_STEPS - sum(len(run.actions) for run in runs)) > 0:
            runs.append(_Recording(env, agent, min(steps, left), seed))
    for _ in range(_REMAKES):
        with closing(remake()) as other:
            for run in runs:
                if all(not run.repeats_in(other) and run.repeats_in(env) for _ in range(_REPEATS)):
                    return True
    return False


class WatchedAgent(Agent):
    """One that acts for each copy of a vector in turn. It keeps an even sample of its calls."""

    def __init__(self, given: Any) -> None:
        super().__init__(given)
        self._calls: list[tuple[Any, Any]] = []
        self._count, self._stride = 0, 1

    def act(self, observation: Any) -> Any:
        self._count += 1
        if (self._count - 1) % self._stride:
            return super().act(observation)
        shown, action = deepcopy(observation), super().act(observation)
        if len(self._calls) == 2 * _KEPT_CALLS:
            self._calls, self._stride = self._calls[::2], 2 * self._stride
        self._calls.append((shown, deepcopy(action)))
        return action

    def shared_memory(self, rng: np.random.Generator) -> list[Finding]:
        """Whether it acts otherwise on the same observation and draws, after other calls."""
        generators, ask = _generators(), super().act
        order, asked = rng.permutation(len(self._calls)), []
        for observation, action in self._calls:
            before = [get() for get, _ in generators]
            asked.append((observation, before, action, deepcopy(ask(deepcopy(observation)))))
        after = [get() for get, _ in generators]
        draws = bool(asked) and not _same(asked[0][1], after, exact=True)
        alike = True
        for index in order:
            observation, before, in_the_run, afterwards = asked[index]
            for (_, put), state in zip(generators, before, strict=True):
                put(state)
            alike = alike and _same(ask(observation), afterwards if draws else in_the_run)
        for (_, put), state in zip(generators, after, strict=True):
            put(state)
        sentence = (
            "The agent acts differently on the same observation and draws, so it keeps state "
            "between calls. The copies of the environment share that, and the runs are not its "
            "own. Use a single environment, with no `num_envs`. If it only makes a new generator "
            "at each call, make one outside it."
        )
        return [] if alike else [Finding("carried_state", sentence)]


def _generators() -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """How to get and set the state of every generator in this process."""
    found: list[Any] = [(random.getstate, random.setstate)]
    found.append((np.random.get_state, np.random.set_state))
    if torch := sys.modules.get("torch"):
        get, put = torch.get_rng_state, torch.set_rng_state
        found.append((lambda: get().numpy(), lambda state: put(torch.from_numpy(state))))
    for each in gc.get_objects():
        if issubclass(type(each), np.random.BitGenerator):
            found.append((partial(getattr, each, "state"), partial(setattr, each, "state")))
        elif type(each) is random.Random:
            found.append((each.getstate, each.setstate))
    return found
