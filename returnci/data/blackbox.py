"""Runs of any Gymnasium environment under any callable policy. Only reset and step are used."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnci import limits, progress
from returnci.errors import InputError, NotApplicable, quote
from returnci.mdp.extremes import effective_horizon
from returnci.mdp.segments import Floats


def step_limit(env: Any) -> float:
    return getattr(getattr(env, "spec", None), "max_episode_steps", None) or math.inf


@dataclass(frozen=True, eq=False)
class BlackBox:
    env: Any
    policy: Callable[[Any], Any]
    gamma: float
    horizon: float

    def __post_init__(self) -> None:
        if not (hasattr(self.env, "reset") and hasattr(self.env, "step")):
            raise InputError(f"give an MDP or a Gymnasium environment, not {quote(self.env)}.")
        if not callable(self.policy):
            raise InputError("for an environment, give a function from observation to action.")

    def sample(self, trajectories: int, rng: np.random.Generator) -> Floats:
        """The return of each run. A bar shows the progress if standard error is a terminal."""
        returns, seed = np.zeros(trajectories), int(rng.integers(2**31))
        with ExitStack() as stack:
            if progress.display.get() is None and sys.stderr and sys.stderr.isatty():
                from returnci.output import bars

                stack.enter_context(bars.showing())
            advance = stack.enter_context(progress.task("sampling runs", trajectories))
            for run in range(trajectories):
                returns[run] = self._run(self.env.reset(seed=None if run else seed)[0])
                advance(1)
        if not np.isfinite(returns).all():
            raise InputError("the environment paid a reward that is not a finite number. Fix it.")
        return returns

    def _run(self, observation: Any) -> float:
        total, steps = 0.0, effective_horizon(self.gamma, self.horizon)
        for t in range(limits.HORIZON):
            observation, reward, terminated, truncated, _ = self.env.step(self.policy(observation))
            total += self.gamma**t * float(reward)
            if terminated or t + 1 >= steps:
                return total
            if truncated:
                raise NotApplicable(
                    f"the environment cut a run short at step {t + 1:,}, so its return is unknown. "
                    f"Pass horizon={t + 1}, or raise the environment's step limit."
                )
        raise NotApplicable(f"a run lasted {limits.HORIZON:,} steps with no end. Pass a horizon.")
