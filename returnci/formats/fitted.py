"""A fitted model as an .npz file of plain arrays. docs/reference/learning.md gives the format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import stored
from returnci.core.errors import EntryError, InputError, quote
from returnci.formats import array_files
from returnci.learning.lowrank import LowRank
from returnci.learning.target import MOST_OUTCOMES, Arrivals, Payments
from returnci.model.labels import Label, label
from returnci.numerics.segments import Floats
from returnci.systems.finite.model import Model

FORMAT_VERSION = 1  # of the stored files; a new one needs a migration
FITTED = (
    "The model was fitted, so the interval is for it alone. `returnci audit` tells whether it "
    "holds in the environment."
)
_REMEDY = "Use a file that `returnci fit` wrote."


def stand_in(model: LowRank, title: str, start: Any = None) -> Model:
    return Model(model.mdp(start), title, "approximation", (FITTED,))


def as_arrays(model: LowRank, policy: Floats | None) -> dict[str, Any]:
    """`policy` is None if it is the model's own optimum."""
    names = json.dumps({"states": list(model.states), "actions": list(model.actions)})
    arrays: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "labels": np.frombuffer(names.encode(), np.uint8),
        "left": model.left,
        "right": model.right,
        "start": model.start,
        "step_limit": model.step_limit or 0,
        **{f"arrival_{name}": array for name, array in vars(model.arrivals).items()},
        **{f"pair_{name}": array for name, array in vars(model.payments).items()},
    }
    if policy is not None:
        arrays["deployed"] = policy
    return arrays


def load(path: Path, start: Any) -> Model:
    model = _read(path)
    try:
        return stand_in(model, f"{path.name}, fitted at rank {model.left.shape[2]}", start)
    except EntryError as error:
        raise _fault(path, error.problem.split(". ")[0]) from None


def _fault(path: Path, problem: str) -> InputError:
    return InputError(f"{path}: {problem}. {_REMEDY}", "model", "path")


def _read(path: Path) -> LowRank:
    def array(name: str, *shape: int | None, below: int | None = None) -> NDArray[Any]:
        if name not in array_files.names(path):
            raise _fault(path, f"there is no array {quote(name)}")
        found = array_files.read_array(path, name)
        fits = [size in (None, have) for size, have in zip(shape, found.shape, strict=False)]
        if found.ndim != len(shape) or not all(fits) or found.size == 0:
            raise _fault(path, f"array {quote(name)} has the wrong shape, {found.shape}")
        if below is None:
            if not np.isfinite(found).all():
                raise _fault(path, f"array {quote(name)} holds a number that is not finite")
            return found.astype(float)
        if found.dtype.kind == "f" or found.min() < 0 or int(found.max()) >= below:
            raise _fault(path, f"array {quote(name)} must hold whole numbers below {below:,}")
        return found.astype(np.intp)

    stored.check_version(float(array("format_version")), path, FORMAT_VERSION)
    states, actions = _labels(path, bytes(array("labels", None, below=256).tolist()))
    left = array("left", len(actions), len(states), None)
    right = array("right", len(actions), left.shape[2], None)
    width, state = right.shape[2], array("pair_state", None, below=len(states))
    if max(len(state), left.size // left.shape[2]) * width > MOST_OUTCOMES:
        raise _fault(path, f"the model has more than {MOST_OUTCOMES:,} outcomes")
    if min(left.min(), right.min()) < 0:
        raise _fault(path, "a factor has a negative entry")
    arrivals = Arrivals(
        array("arrival_state", width, below=len(states)),
        array("arrival_ends", width, below=2) == 1,
        array("arrival_reward", width),
    )
    payments = Payments(
        state,
        array("pair_action", len(state), below=len(actions)),
        array("pair_reward", len(state)),
        array("pair_probability", len(state)),
    )
    start, limit = array("start", len(states)), int(array("step_limit", below=2**31))
    return LowRank(states, actions, left, right, arrivals, payments, start, limit or None)


def _labels(path: Path, raw: bytes) -> list[list[Label]]:
    try:
        names = json.loads(raw)
        found = [[label(name) for name in names[key]] for key in ("states", "actions")]
        if all(len(set(each)) == len(each) for each in found):
            return found
    except (ValueError, KeyError, TypeError):
        pass
    raise _fault(path, "array 'labels' is not JSON with lists of distinct states and actions")
