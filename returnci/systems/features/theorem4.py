"""Theorems 4 and 5: Freedman's bound with |w| K_phi and |w| sigma_phi (equation 76)."""

from dataclasses import replace

from returnci.bounds import radii
from returnci.bounds.martingale import Martingale, around, fixed_interval
from returnci.bounds.method import Method
from returnci.core.question import Question
from returnci.core.results import Interval
from returnci.systems.features.featured import Featured


def linear(problem: Featured, question: Question) -> Interval:
    found, gamma = problem.pairs, problem.gamma
    root = radii.root_h(gamma, problem.horizon)

    def radius(martingale: Martingale, alpha: float) -> float:
        # The martingale's own K and sigma are smaller, unless by rounding.
        bound = max(found.weight_norm * float(found.spread.bound.max()), martingale.bound)
        std = max(found.weight_norm * float(found.spread.std.max()) * root, martingale.total_std)
        return radii.freedman_radius(bound, std, alpha)

    martingale = around(found.chain, gamma, problem.horizon, found.values)
    if martingale.offset is not None and problem.values is not None:
        # The weights give the same value as the solver, but for the error of either.
        gap = found.chain.start @ found.values - problem.chain.start @ problem.values.values
        martingale = replace(martingale, offset=martingale.offset + abs(float(gap)))
    basis = (
        "Theorems 4 and 5: the values are linear in the features, whose deviations are computed "
        "over the reachable state-action pairs."
    )
    interval = fixed_interval(problem, question, martingale, "linear", basis, radius)
    assert interval.radius is not None
    # The martingale is centred on the values of pairs, and `radius` on those of states.
    return replace(
        interval, radius=interval.radius + (1 + gamma**problem.horizon) * found.advantage
    )


METHODS = [Method("linear", linear, Featured, "a linear_mdp", "sky", theorem=4)]
