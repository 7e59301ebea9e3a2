"""Whether a Stable-Baselines3 agent was trained on the observations of a `VecNormalize`.

A saved agent keeps no statistics, only `_last_obs` and `_last_original_obs`. An on-policy
algorithm sets the second exactly when it runs under `VecNormalize`. An off-policy one always does:
to the raw form of `_last_obs` under it, and otherwise to the observation one step earlier. So such
an agent passes only if the two look like successive raw observations of the environment.
"""

from typing import Any

import numpy as np

from returnci.model.environments import stepping
from returnci.numerics.segments import Floats

# These decide only what is refused: the resets and the steps to compare with, how far beyond their
# range a start and a step may lie, and how exactly an identity holds among them and must then hold.
_RESETS, _STEPS = 100, 500
_START, _STEP = 0.1, 2.0
_EXACT, _NEARLY = 1e-6, 1e-4


def evidence(model: Any, env: Any) -> str | None:
    """Why the agent cannot be taken to expect raw observations, as a sentence without its stop."""
    if "BaseAlgorithm" not in (names := stepping.class_names(model)):
        return None
    trained = "the agent was trained under VecNormalize"
    if (live := model.get_vec_normalize_env()) is not None:
        return trained if live.norm_obs else None
    before, last, space = model._last_original_obs, model._last_obs, model.observation_space
    if before is None or not _boxes(space, space):
        return None
    if "OffPolicyAlgorithm" not in names:
        return trained
    if last is None:
        return "the agent was loaded with `env`, which erases any sign of VecNormalize"
    if model.env is not None:  # It has been learning in this very environment.
        return None
    pairs = list(zip(_boxes(space, space), _boxes(space, last), strict=True))
    if any(box.dtype != seen.dtype for box, seen in pairs):  # VecNormalize gives float32.
        return trained
    if all(box.dtype != np.float32 for box, _ in pairs):
        return None
    single = [*stepping.copies(env), env][0]
    if not stepping.is_vector(single) and _look_raw(before, last, single):
        return None
    return "the agent's last observations in training look like those of a VecNormalize"


def _boxes(space: Any, observation: Any) -> list[Any]:
    """The parts of an observation that can be normalised."""
    if "Dict" in (names := stepping.class_names(space)):
        return [part for key in space for part in _boxes(space[key], observation[key])]
    return [observation] if "Box" in names else []


def _look_raw(before: Any, last: Any, env: Any) -> bool:
    """Whether each copy's last observation is a start or a step on, as under random actions."""
    space = env.observation_space
    floats = [box for box in _boxes(space, space) if box.dtype == np.float32]

    def rows(observation: Any) -> Floats:
        """One for each copy, with the newest frame of a stack."""
        pairs = zip(_boxes(space, space), _boxes(space, observation), strict=True)
        parts = (
            np.asarray(seen)[..., -box.shape[-1] :].reshape(-1, box.low.size)
            for box, seen in pairs
            if box.dtype == np.float32
        )
        return np.hstack(list(parts), dtype=float)

    starts = np.vstack([rows(stepping.reset(env, seed)) for seed in range(_RESETS)])
    env.action_space.seed(0)
    here, steps = starts[-1:], []
    for _ in range(_STEPS):
        observation, _, ended, cut = stepping.step(env, env.action_space.sample())
        steps.append(np.vstack([here, rows(observation)]))
        here = rows(stepping.reset(env) if ended or cut else observation)
    sources, targets = np.swapaxes(steps, 0, 1)
    margin, now = _START * np.ptp(starts, axis=0), rows(last)
    is_start = (starts.min(axis=0) - margin <= now) & (now <= starts.max(axis=0) + margin)
    is_step = np.abs(now - rows(before)) <= _STEP * np.abs(targets - sources).max(axis=0)
    low, high = np.hstack([[box.low.ravel(), box.high.ravel()] for box in floats])
    inside = (low <= now) & (now <= high)
    plausible = inside.all() and (is_start.all(axis=1) | is_step.all(axis=1)).all()
    return bool(plausible) and _keep_identities(now, np.vstack([starts, targets]))


def _keep_identities(now: Floats, seen: Floats) -> bool:
    """Such as cos^2 + sin^2 = 1, or x^2 = x for a flag. Normalising breaks them."""
    scale = np.abs(seen).max(axis=0) + _EXACT
    known, asked = (np.c_[np.ones(len(x)), x / scale, (x / scale) ** 2] for x in (seen, now))
    _, sizes, directions = np.linalg.svd(known, full_matrices=False)
    return bool((np.abs(asked @ directions[sizes < _EXACT * sizes[0]].T) < _NEARLY).all())
