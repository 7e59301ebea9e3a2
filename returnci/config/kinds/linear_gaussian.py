"""The `linear_gaussian` kind of model, and its matrices."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, ValidationInfo

from returnci.config.fields import Section
from returnci.core import limits, settings
from returnci.core.errors import InputError
from returnci.numerics.segments import Floats
from returnci.systems.gaussian.control import LinearSystem


def numbers(value: Any, name: str) -> Any:
    """A number, a list of numbers or a list of rows, as nested lists of floats."""
    try:
        cells = np.array(value, dtype=object)
    except ValueError:
        cells = np.array([[], []])
    ragged = any(isinstance(cell, list | tuple) for cell in cells.flat)
    if cells.ndim > 2 or cells.size == 0 or ragged:
        raise InputError(f"{name} must be a number, a list, or a list of rows of equal length.")
    if max(cells.shape, default=1) > limits.DIMENSIONS:
        raise InputError(f"{name} is past the limit of {limits.DIMENSIONS} dimensions.")
    read = [settings.real(cell, f"each entry of {name}") for cell in cells.flat]
    return np.reshape(read, cells.shape).tolist()


def _matrix(value: Any, info: ValidationInfo) -> Any:
    return numbers(value, str(info.field_name))


Matrix = Annotated[Any, BeforeValidator(_matrix)]


def shaped(value: Any, shape: tuple[int, ...], *key: str) -> Floats:
    """A number stands for that multiple of the identity, and a flat list for one row or column."""
    array = np.array(0.0 if value is None else value, dtype=float)
    if array.ndim == 0 and len(shape) == 2 and shape[0] == shape[1]:
        return array * np.eye(shape[0])
    if array.ndim == 0 and array == 0:
        return np.zeros(shape)
    if array.squeeze().shape != tuple(length for length in shape if length != 1):
        wanted = " rows of ".join(map(str, shape))
        raise InputError(f"{key[-1]} has shape {array.shape}. Give {wanted} numbers.", *key)
    return array.reshape(shape)


class LinearGaussian(Section):
    family: ClassVar[str] = "gaussian"

    kind: Literal["linear_gaussian"]
    dynamics: Matrix
    control: Matrix = None
    noise_covariance: Matrix
    reward_linear: Matrix = None
    reward_quadratic: Matrix = None
    action_quadratic: Matrix = None

    def system(self, start: Any) -> LinearSystem:
        size = len(np.atleast_2d(self.dynamics))
        inputs = {0: size, 1: np.size(self.control) if size == 1 else 1}.get(np.ndim(self.control))
        inputs = 0 if self.control is None else inputs or np.shape(self.control)[1]
        if inputs == 0 and self.action_quadratic is not None:
            raise InputError(
                "there is no action to pay for. Add `control`.", "model", "action_quadratic"
            )
        if all(
            term is None
            for term in (self.reward_linear, self.reward_quadratic, self.action_quadratic)
        ):
            raise InputError(
                "the system has no reward. Add `reward_linear` or `reward_quadratic`.", "model"
            )
        try:
            position = None if start is None else numbers(start, "start")
        except InputError as error:
            raise InputError(str(error), "start") from None
        shapes = {
            "dynamics": (size, size),
            "control": (size, inputs),
            "noise_covariance": (size, size),
            "reward_linear": (size,),
            "reward_quadratic": (size, size),
            "action_quadratic": (inputs, inputs),
        }
        arrays = {name: shaped(getattr(self, name), s, "model", name) for name, s in shapes.items()}
        return LinearSystem(**arrays, start=shaped(position, (size,), "start"))
