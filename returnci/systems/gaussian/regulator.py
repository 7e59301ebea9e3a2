"""From a linear-Gaussian system and a policy to a subject."""

import math

import numpy as np

from returnci.core.errors import InputError
from returnci.core.results import Titles
from returnci.solver.rules import Terms
from returnci.systems.gaussian.control import LinearSystem, shaped
from returnci.systems.gaussian.gaussian_problem import GaussianProblem


def regulate(system: LinearSystem, terms: Terms) -> GaussianProblem:
    (size, inputs), rule = system.control.shape, terms.rule
    if rule.kind == "optimal" and inputs == 0:
        policy, title = np.zeros((0, size + 1)), "no control"
    elif rule.kind == "optimal":
        sign = 1 if terms.objective == "maximize" else -1
        policy, title = system.optimal(terms.gamma, sign), "best stabilising (LQR) policy"
    elif rule.kind == "linear" and inputs:
        gain = shaped(rule.given, (inputs, size), "policy", "gain")
        policy, title = np.pad(gain, ((0, 0), (0, 1))), rule.title
    else:
        remedy = "Use `optimal` or `{kind: linear, gain: ...}`." if inputs else "Add `control`."
        raise InputError(f"this policy does not fit the linear system. {remedy}", "policy")
    titles = Titles(
        f"linear-Gaussian system, {size} dimension{'s' if size > 1 else ''}",
        title,
        f"start {', '.join(f'{x:.15g}' for x in system.start[:4])}{', ...' if size > 4 else ''}",
    )
    horizon = terms.horizon or math.inf
    return GaussianProblem(system.closed(policy), terms.gamma, horizon, policy, titles=titles)
