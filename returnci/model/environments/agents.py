"""A user's agent: a function from observation to action, or an object with `predict`."""

import inspect
from collections.abc import Collection
from typing import Any

import numpy as np

from returnci.core.errors import InputError


class Agent:
    """`predict` is called as Stable-Baselines3 evaluates: deterministically, with its state."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, type) and hasattr(given, "predict"):
            raise InputError(f"{given.__name__} is a class. Give the agent that it makes.")
        self._given, self._takes = given, _parameters(getattr(given, "predict", None))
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
            self._given.reset()

    def act(self, observation: Any) -> Any:
        if not self.predicts:
            return self._given(observation)
        offered = {"state": self._state, "episode_start": self._starts, "deterministic": True}
        action = self._given.predict(
            observation, **{name: offered[name] for name in offered if name in self._takes}
        )
        self._starts = np.zeros_like(self._starts)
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
