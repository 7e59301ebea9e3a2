"""A saved Stable-Baselines3 agent, behind the preprocessing that it was trained with, frozen.

The library's own classes normalise and stack, and its `predict` transposes images.
"""

import json
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.errors import InputError
from returnci.formats import files
from returnci.model.environments import normalization, stepping

# The algorithm that loads each module's policies. A2C shares PPO's, and DDPG shares TD3's.
_POLICIES = {"common": "PPO", "dqn": "DQN", "sac": "SAC", "td3": "TD3"}


def load_agent(path: Path, algorithm: str | None) -> Any:
    """This unpickles, and so runs code from the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        module = data["policy_class"].get("__module__", "")
    except OSError as error:
        raise files.unreadable(path, error, ("policy", "path")) from None
    except (*files.DAMAGED, TypeError, AttributeError):
        problem = f"{path} is not a Stable-Baselines3 agent. Give the zip that `model.save` wrote."
        raise InputError(problem, "policy", "path") from None
    package, _, inner = module.partition(".")
    known = _POLICIES.get(inner.partition(".")[0]) if package == "stable_baselines3" else None
    if known == "PPO" and "clip_range" not in data:
        known = "A2C"
    if not (name := algorithm or known):
        problem = (
            f"the policy comes from {module}. Name its algorithm, such as PPO or RecurrentPPO."
        )
        raise InputError(problem, "policy", "algorithm")
    kind = _algorithm(name)
    with _loading(path, f"an agent of {kind.__name__}", "algorithm" if algorithm else "path"):
        return kind.load(path, device="cpu")


def _algorithm(name: str) -> Any:
    for package in ("stable_baselines3", "sb3_contrib"):
        try:
            library = import_module(package)
        except ImportError:
            if package == "sb3_contrib":
                break
            problem = "Stable-Baselines3 is not installed. Run: pip install 'returnci[sb3]'"
            raise InputError(problem, "policy", "kind") from None
        for each in library.__all__:
            if each.lower() == name.lower() and hasattr(getattr(library, each), "load"):
                return getattr(library, each)
    problem = f"{name!r} is unknown. Use A2C, DDPG, DQN, PPO, SAC or TD3, or install sb3-contrib."
    raise InputError(problem, "policy", "algorithm")


@contextmanager
def _loading(path: Path, what: str, key: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise files.unreadable(path, error, ("policy", key)) from None
    except Exception as error:  # Unpickling may raise anything.
        raise InputError(
            f"{path} cannot be loaded as {what} ({type(error).__name__}: {error}). Check the "
            "file, and that the versions and modules with which it was saved are installed.",
            *("policy", key),
        ) from None


def load_statistics(path: Path) -> Any:
    """The `VecNormalize`, with no environment to step, so that it can never learn."""
    with _loading(path, "what `VecNormalize.save` writes", "vecnormalize"):
        found = pickle.loads(path.read_bytes())
        if "VecNormalize" not in stepping.class_names(found):
            raise TypeError(f"it holds a {type(found).__name__}")
    return found


class SavedAgent:
    """`statistics` is a `VecNormalize`, False if the user says that there is none, or None."""

    def __init__(
        self, model: Any, env: Any, statistics: Any, frames: int, deterministic: bool
    ) -> None:
        self._model, self._statistics, self._deterministic = model, statistics, deterministic
        single = [*stepping.copies(env), env][0]
        self._batched = single is not env
        self._space = space = single.observation_space
        if model.action_space != single.action_space:
            raise _mismatch("acts in", model.action_space, single.action_space, "Check the id.")
        # The statistics come before the stack if they are those of one frame, and else after it.
        self._early = bool(statistics) and _shapes(statistics.observation_space) == _shapes(space)
        space = _normalized(space, statistics.observation_space) if self._early else space
        self._stack = _stack(space, frames, getattr(env, "num_envs", 1)) if frames > 1 else None
        space = self._stack.stacked_observation_space if self._stack else space
        if statistics and not self._early:
            space = _normalized(space, statistics.observation_space)
        _check_observations(model.observation_space, space, frames)
        why = None if statistics is False else normalization.evidence(model, env)
        if statistics and statistics.norm_obs and model._last_obs is not None and not why:
            problem = "the agent was not trained under VecNormalize. Remove this key."
            raise InputError(problem, "policy", "vecnormalize")
        if statistics is None and why:
            raise InputError(
                f"{why}. {normalization.ANOTHER} Give the file that "
                "`VecNormalize.save` wrote, as with --set policy.vecnormalize=vecnormalize.pkl. "
                "If its observations were not normalised, set this key to false.",
                *("policy", "vecnormalize"),
            )

    def predict(self, observation: Any, state: Any, episode_start: Any) -> tuple[Any, Any]:
        """All the copies of an environment start together."""
        seen, starts = self._batch(observation, self._space), episode_start[0]
        if starts and not self._deterministic:  # These would outlast the run, and its seed.
            self._model.action_space.seed(np.random.randint(2**31))  # noqa: NPY002
            if self._model.use_sde:
                self._model.policy.reset_noise(len(episode_start))
        if self._early:
            seen = self._statistics.normalize_obs(seen)
        if self._stack is not None:
            seen = self._stack.reset(seen) if starts else self._stack.update(seen, (), [])[0]
        if self._statistics and not self._early:
            seen = self._statistics.normalize_obs(seen)
        actions, state = self._model.predict(seen, state, episode_start, self._deterministic)
        return actions if self._batched else actions[0], state

    def _batch(self, observation: Any, space: Any) -> Any:
        """As a `VecEnv` gives it."""
        if isinstance(observation, dict):
            return {key: self._batch(observation[key], space[key]) for key in space}
        return np.asarray(observation if self._batched else [observation], dtype=space.dtype)


def _stack(space: Any, frames: int, copies: int) -> Any:
    from stable_baselines3.common.vec_env import StackedObservations

    try:
        return StackedObservations(copies, frames, space)
    except TypeError:
        problem = f"observations in {space} cannot be stacked. Remove this key."
        raise InputError(problem, "policy", "frame_stack") from None


def _normalized(space: Any, saved: Any) -> Any:
    """The space after a `VecNormalize` that has the `saved` one. It changes only an image's."""
    if _shapes(saved) != (shapes := _shapes(space)):
        raise InputError(
            f"these statistics are for the shape {_shapes(saved)}, and the observations have "
            f"{shapes}. Check the file and `policy.frame_stack`.",
            *("policy", "vecnormalize"),
        )
    if isinstance(shapes, dict):
        return type(space)({key: _normalized(space[key], saved[key]) for key in shapes})
    return space if space.dtype == saved.dtype else saved


def _shapes(space: Any) -> Any:
    is_dict = "Dict" in stepping.class_names(space)
    return {key: space[key].shape for key in space} if is_dict else space.shape


def _check_observations(trained: Any, given: Any, frames: int) -> None:
    from stable_baselines3.common.preprocessing import is_image_space
    from stable_baselines3.common.vec_env import VecTransposeImage

    if isinstance(shapes := _shapes(given), dict) and set(shapes) == set(_shapes(trained) or ()):
        for key in shapes:
            _check_observations(trained[key], given[key], frames)
        return
    last = is_image_space(given) and np.argmin(shapes) != 0
    if trained == given or (last and trained == VecTransposeImage.transpose_space(given)):
        return
    remedy = "Check the id and the options, and use the wrappers that it was trained with."
    if trained.shape and given.shape:
        stacked, rest = divmod(frames * np.prod(trained.shape), np.prod(given.shape))
        if not rest and stacked != frames:
            remedy = f"If it was trained on stacked frames, set `policy.frame_stack` to {stacked}."
        elif is_image_space(given) and not is_image_space(trained):
            remedy = "If it was trained under VecNormalize, give `policy.vecnormalize`."
    raise _mismatch("observes", trained, given, remedy)


def _mismatch(verb: str, trained: Any, given: Any, remedy: str) -> InputError:
    ours, theirs = (" ".join(str(space).split()) for space in (trained, given))
    return InputError(f"the agent {verb} {ours}, and here would get {theirs}. {remedy}", "policy")
