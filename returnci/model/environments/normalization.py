"""Whether a Stable-Baselines3 agent was trained on the observations of a `VecNormalize`.

A saved agent keeps no statistics, only `_last_obs` and `_last_original_obs`. An on-policy
algorithm sets the second exactly when it runs under `VecNormalize`. An off-policy one always does:
to the raw form of `_last_obs` under it, and otherwise to the observation one step earlier. Nothing
else in the zip differs. So such an agent passes only if the two have a mark of raw observations
that normalised ones lack. Being plausible is not enough: in a wide space, so are normalised ones.
"""

from copy import deepcopy
from typing import Any

import numpy as np

from returnci.model.environments import stepping
from returnci.numerics.segments import Floats, Mask

# A guess rests on these, and no bound: the resets and the steps to compare with, how far beyond
# their range a start may lie, and how exactly an identity holds among them and must then hold.
_RESETS, _STEPS = 100, 1000
_START = 0.1
_EXACT, _NEARLY = 1e-6, 1e-4
ANOTHER = "An agent that needs statistics is another agent without them."


def evidence(model: Any, env: Any) -> str | None:
    """Why the agent cannot be taken to expect raw observations, as a sentence without its stop."""
    if "BaseAlgorithm" not in (names := stepping.class_names(model)):
        return None
    trained = "the agent was trained under VecNormalize"
    if (live := model.get_vec_normalize_env()) is not None:
        return trained if live.norm_obs else None
    before, last, space = model._last_original_obs, model._last_obs, model.observation_space
    if before is None or not (boxes := _boxes(space, space)):
        return None
    if "OffPolicyAlgorithm" not in names:
        return trained
    if last is None:
        return "the agent was loaded with `env`, which erases any sign of VecNormalize"
    earlier, later, buffer = _boxes(space, before), _boxes(space, last), model.replay_buffer
    parts = zip(boxes, earlier, later, strict=True)
    # VecNormalize gives float32, and the raw observation is not stacked.
    if any(box.dtype != seen.dtype or raw.shape != seen.shape for box, raw, seen in parts):
        return trained
    if buffer is not None and buffer.size():  # One that has not been saved has the step itself.
        stored = [each[buffer.pos - 1] for each in _boxes(space, buffer.observations)]
        if all(map(np.array_equal, earlier, stored)):
            return None
    if all(box.dtype != np.float32 for box in boxes):
        return None
    if _are_raw(before, last, [*stepping.copies(env), env][0]):
        return None
    return "nothing shows that this off-policy agent was trained without VecNormalize"


def _boxes(space: Any, observation: Any) -> list[Any]:
    """The parts of an observation that can be normalised."""
    if "Dict" in (names := stepping.class_names(space)):
        return [part for key in space for part in _boxes(space[key], observation[key])]
    return [observation] if "Box" in names else []


def _are_raw(before: Any, last: Any, env: Any) -> bool:
    """Each part must show it, since VecNormalize may take only some keys."""
    space = getattr(env, "observation_space", None)
    boxes = _boxes(space, space)
    if stepping.is_vector(env) or all(box.dtype != np.float32 for box in boxes):
        return False
    starts = [deepcopy(stepping.reset(env, seed)) for seed in range(_RESETS)]
    env.action_space.seed(0)
    sources, targets = [starts[-1]], []
    for _ in range(_STEPS):
        observation, _, ended, cut = stepping.step(env, env.action_space.sample())
        targets.append(deepcopy(observation))
        sources.append(deepcopy(stepping.reset(env)) if ended or cut else targets[-1])

    def rows(observations: list[Any], part: int) -> Floats:
        """One for each copy, with the newest frame of a stack."""
        seen = np.array([_boxes(space, each)[part] for each in observations], dtype=float)
        return seen[..., -boxes[part].shape[-1] :].reshape(-1, boxes[part].low.size)

    return all(
        _marked(*(rows(each, part) for each in ([before], [last], starts, sources[:-1], targets)))
        for part, box in enumerate(boxes)
        if box.dtype == np.float32
    )


def _marked(before: Floats, last: Floats, starts: Floats, sources: Floats, targets: Floats) -> bool:
    """Whether some copy has a mark that runs of random actions have, and never once normalised."""
    margin = _START * np.ptp(starts, axis=0)
    low, high = starts.min(axis=0) - margin, starts.max(axis=0) + margin
    scaled = (targets - targets.mean(axis=0)) / (targets.std(axis=0) + _EXACT)
    was, now = np.vstack([before, targets]), np.vstack([last, scaled])
    marks = (
        ((low <= now) & (now <= high)).all(axis=1),
        (was == now).all(axis=1),  # Only the rewards were normalised.
        _keep_identities(now, np.vstack([starts, targets])),
        _keep_identities(np.hstack([was, now]), np.hstack([sources, targets])),
    )
    return any(each[: len(last)].any() and not each[len(last) :].any() for each in marks)


def _keep_identities(asked: Floats, seen: Floats) -> Mask:
    """Such as cos^2 + sin^2 = 1, x^2 = x for a flag, or a position that moves by its speed."""
    scale = np.abs(seen).max(axis=0) + _EXACT
    known, rows = (np.c_[np.ones(len(x)), x / scale, (x / scale) ** 2] for x in (seen, asked))
    _, sizes, directions = np.linalg.svd(known, full_matrices=False)
    return np.asarray(
        (np.abs(rows @ directions[sizes < _EXACT * sizes[0]].T) < _NEARLY).all(axis=1)
    )
