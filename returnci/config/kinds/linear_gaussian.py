"""The `linear_gaussian` kind of model."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from returnci.bounds.subject import Subject
from returnci.config.fields import Matrix, numbers
from returnci.config.kind import Kind
from returnci.core.errors import InputError, at_key
from returnci.solver.rules import Terms

if TYPE_CHECKING:
    from returnci.systems.gaussian.closed_loop import LinearSystem

# What the axes run over: "x" is the state's dimensions, and "u" is the action's.
MATRICES = {
    "dynamics": "xx",
    "control": "xu",
    "noise_covariance": "xx",
    "reward_linear": "x",
    "reward_quadratic": "xx",
    "action_quadratic": "uu",
}


class LinearGaussian(Kind):
    kind: Literal["linear_gaussian"]
    dynamics: Matrix
    control: Matrix = None
    noise_covariance: Matrix
    reward_linear: Matrix = None
    reward_quadratic: Matrix = None
    action_quadratic: Matrix = None

    def subject(self, terms: Terms, delta: float) -> Subject:
        from returnci.systems.gaussian.gaussian_problem import regulate

        return regulate(self.system(terms.start), terms)

    def system(self, start: Any) -> "LinearSystem":
        from returnci.systems.gaussian.closed_loop import LinearSystem, shaped

        size = len(np.atleast_2d(self.dynamics))
        inputs = {0: size, 1: np.size(self.control) if size == 1 else 1}.get(np.ndim(self.control))
        inputs = 0 if self.control is None else inputs or np.shape(self.control)[1]
        if inputs == 0 and self.action_quadratic is not None:
            raise InputError(
                "there is no action to pay for. Add `control`.", "model", "action_quadratic"
            )
        rewards = self.reward_linear, self.reward_quadratic, self.action_quadratic
        if all(term is None for term in rewards):
            raise InputError(
                "the system has no reward. Add `reward_linear` or `reward_quadratic`.", "model"
            )
        with at_key("start"):
            position = None if start is None else numbers(start, "start")
        lengths, arrays = {"x": size, "u": inputs}, {}
        for name, axes in MATRICES.items():
            shape = tuple(lengths[axis] for axis in axes)
            arrays[name] = shaped(getattr(self, name), shape, "model", name)
        return LinearSystem(**arrays, start=shaped(position, (size,), "start"))
