"""Runs of any Gymnasium environment under any callable policy. Only reset and step are used."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from returnci.bounds.subject import Sample, Subject
from returnci.core import limits, progress
from returnci.core.errors import InputError, NotApplicable, quote
from returnci.core.question import Question
from returnci.core.results import About, Titles
from returnci.model.environments import stepping
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import Floats
from returnci.samples.sampled_tails import RunTails

# How many runs to watch after a cut, to tell a step limit from other cuts. It only shapes advice.
_WATCHED = 200
# Minigrid's bonuses count visits over all runs and its `ReseedWrapper` cycles through seeds.
# Stable-Baselines3's `EpisodicLifeEnv` begins a run where the last one stopped.
_REMEMBERING = frozenset({"ActionBonus", "EpisodicLifeEnv", "PositionBonus", "ReseedWrapper"})


def step_limit(env: Any) -> float:
    stated = getattr(getattr(env, "spec", None), "max_episode_steps", None)
    return stepping.time_limit(env) or stated or math.inf


@dataclass(frozen=True, eq=False)
class Simulator(Subject):
    env: Any
    policy: Callable[[Any], Any]
    gamma: float
    horizon: float
    titles: Titles = field(default_factory=Titles)
    notes: tuple[str, ...] = ()
    about: About = "environment"
    assumptions: tuple[str, ...] = (
        "Neither the environment nor the policy carries anything from run to run.",
    )
    simulates = True

    def __post_init__(self) -> None:
        if not (hasattr(self.env, "reset") and hasattr(self.env, "step")):
            raise InputError(f"give an MDP or a Gymnasium environment, not {quote(self.env)}.")
        stepping.check_single(self.env)
        if not callable(self.policy):
            raise InputError("for an environment, give a function from observation to action.")

    @property
    def _memories(self) -> tuple[str, ...]:
        """A warning for each wrapper that is known to carry state from run to run."""
        remedies = ((layer, _memory_remedy(layer)) for layer in stepping.layers(self.env))
        return tuple(
            f"Warning: {type(layer).__name__} carries state from one run to the next, so the runs "
            f"are not independent and alike, and what they show may not hold for another. {remedy}"
            for layer, remedy in remedies
            if remedy
        )

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        for note in self._memories:  # Bare returns have no place for a note.
            warnings.warn(note.removeprefix("Warning: "), stacklevel=3)
        return self._returns(trajectories, rng)[0]

    def tails(self, question: Question) -> RunTails:
        if question.trajectories == 0:
            raise NotApplicable("there are no runs to count. Set `trajectories` above 0.")
        return RunTails.of(self.sample(question), question)

    def sample(self, question: Question) -> Sample:
        return self.shared(Simulator._sample, question)

    def _sample(self, question: Question) -> Sample:
        returns, pad = self._returns(question.trajectories, np.random.default_rng(question.seed))
        least, greatest = returns - pad, returns + pad
        return Sample(least, greatest, self.about, self.assumptions, notes=self._memories)

    def _returns(self, trajectories: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        returns, errors = np.zeros(trajectories), np.zeros(trajectories)
        seed, longest = int(rng.integers(2**31)), 0
        for run in progress.counted("sampling runs", trajectories):
            returns[run], errors[run], length, cut = self._run(None if run else seed)
            if cut:
                raise NotApplicable(self._advice(length, longest))
            longest = max(longest, length)
        if not np.isfinite(returns).all():
            raise InputError("the environment paid a reward that is not a finite number. Fix it.")
        return returns, errors

    def _run(self, seed: int | None) -> tuple[float, float, int, bool]:
        """One run's return, its rounding, its length, and whether it was cut too soon."""
        observation = stepping.reset(self.env, seed)
        # Rewards have no known bound, so no step is late enough to leave out.
        total, steps = 0.0, int(min(self.horizon, limits.HORIZON))
        size, whole = 0.0, self.gamma == 1
        for t in range(steps):
            action = self.policy(observation)
            observation, reward, terminated, truncated = stepping.step(self.env, action)
            term = self.gamma**t * reward
            total, size, whole = total + term, size + abs(term), whole and term % 1 == 0
            finished = terminated or t + 1 == self.horizon
            if finished or truncated:
                # Whole numbers add exactly below 2^53.
                error = 0.0 if whole and size < 2**53 else sum_error(t + 1.0) * size
                return total, error, t + 1, not finished
        raise NotApplicable(f"a run lasted {limits.HORIZON:,} steps with no end. Pass a horizon.")

    def _advice(self, cut_at: int, longest: int) -> str:
        """A horizon helps only if every cut comes at one step. Else the next would come sooner."""
        if cut_at == step_limit(self.env) or (longest <= cut_at and self._always_cut_at(cut_at)):
            return (
                f"the environment cut a run short at step {cut_at:,}, so its return is unknown. "
                f"Pass horizon={cut_at}, or raise the environment's step limit."
            )
        return (
            f"the environment truncates runs by itself, one at step {cut_at:,} but not all at "
            "that step, so their returns are unknown and no horizon avoids it. If a cut ends the "
            "run, have step(), or a wrapper, return `terminated or truncated` as terminated. "
            "If not, remove the cut."
        )

    def _always_cut_at(self, step: int) -> bool:
        runs = (self._run(None) for _ in progress.counted("watching cuts", _WATCHED))
        return all(length == step if cut else length <= step for _, _, length, cut in runs)


def _memory_remedy(layer: Any) -> str | None:
    """What to do about this layer, if it is known to carry state between runs."""
    if stepping.class_names(layer) & _REMEMBERING:
        return "Remove it."
    # `NormalizeReward`, `NormalizeObservation`, and whatever is built like them.
    attributes = getattr(layer, "__dict__", {}).values()
    if not any("RunningMeanStd" in stepping.class_names(value) for value in attributes):
        return None
    if not hasattr(layer, "update_running_mean"):
        return "Remove its running statistics."
    freeze = "Remove it, or freeze it by setting its `update_running_mean` to False."
    return freeze if layer.update_running_mean else None
