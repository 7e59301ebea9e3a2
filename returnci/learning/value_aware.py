"""The losses that match values, and the policies, shaped (n, A, S), that they are taken over."""

import re

import numpy as np
from scipy import sparse

from returnci.core import progress
from returnci.core.errors import InputError, quote
from returnci.learning.lowrank import Descent, Fitter, Unrolled, check_numbers, components, matching
from returnci.learning.target import Options, Target
from returnci.numerics import graph
from returnci.numerics.segments import Floats

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]\d{1,2})?")
COMPONENTS = 24  # Only speed and fit rest on it.
_BATCH_NUMBERS = 2_000_000  # Only memory rests on it, and only fit on the next three.
# Noisy policy iteration: the length of one run, and the share of states changed at each step.
_STEPS, _IMPROVED, _SCRAMBLED = 20, 0.3, 0.05


def vaml(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    """Value-aware model learning, for the values phi(s) . theta with |theta| <= 1.

    By Cauchy-Schwarz, the largest squared error of a pair over that class is |(p - p-hat) phi|^2.
    The loss is its weighted sum.
    """
    given = options.features
    by_state = FEATURES[given](target) if isinstance(given, str) else given
    features = target.carry(by_state)
    weights = target.counts if options.weights is None else options.weights * target.available
    if options.deployed is not None:
        weights = weights * options.deployed
    return Descent(target, matching(target, features, weights))


def coordinates(target: Target) -> Floats:
    """The numbers in each state's name, scaled to [0, 1], and a constant."""
    states = target.mdp.states
    live = np.flatnonzero(target.available.any(axis=0)).tolist()
    found = [_NUMBER.findall(str(states[state])) for state in live]
    for state, numbers in zip(live, found, strict=True):
        if not numbers or len(numbers) != len(found[0]):
            raise InputError(
                "coordinates are the numbers in a state's name, as in 3 or r2c5, and every name "
                f"needs as many; {quote(states[state])} has {len(numbers)}. Choose other features.",
                *("fit", "vaml", "features"),
            )
    points = np.zeros((len(states), len(found[0])))
    points[live] = _scaled(np.array(found, dtype=float))
    return np.column_stack([points, np.ones(len(states))])


def distance(target: Target) -> Floats:
    """The fewest steps to a state with the best mean reward, scaled to [0, 1], and a constant."""
    best = np.where(target.available, target.sign * target.reward, -np.inf).max(axis=0)
    steps = graph.steps_to(sparse.csr_array(target.transitions.sum(axis=0)), best == best.max())
    steps[np.isinf(steps)] = steps[np.isfinite(steps)].max() + 1
    return np.column_stack([_scaled(steps), np.ones(len(steps))])


def _scaled(points: Floats) -> Floats:
    spread = np.ptp(points, axis=0)
    return (points - points.min(axis=0)) / np.where(spread > 0, spread, 1)


def one_hot(target: Target) -> Floats:
    return np.eye(len(target.mdp.states))


FEATURES = {"distance": distance, "coordinates": coordinates, "one_hot": one_hot}


def ve(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    """Value equivalence of order k: k backups match, for every chosen policy and function."""
    actions, states = target.counts.shape
    functions, remedy = options.functions, "Use fewer policies or functions, or a lower order."
    if isinstance(functions, int):
        check_numbers(functions * actions * states, remedy, "ve")
        functions = values_of(target, at_random(target, functions, rng))
    used = options.policies if options.deployed is None else options.deployed[None]
    if used is None and options.order == 1:
        # One step under any policy is a mixture of the single actions.
        weights = target.available.astype(float)
        return Descent(target, matching(target, target.worth(functions), weights))
    count = actions if used is None else used if isinstance(used, int) else len(used)
    check_numbers(count * functions.size * actions * options.order, remedy, "ve")
    if used is None:
        used = target.normalised(np.eye(actions)[..., None])
    elif isinstance(used, int):
        used = at_random(target, used, rng)
    each = np.repeat(used, functions.shape[1], axis=0)
    return Descent(target, Unrolled(target, each, np.tile(functions, count), options.order))


def chosen(
    target: Target, options: Options, rng: np.random.Generator, mixed: bool
) -> tuple[Floats, Floats, Floats | None]:
    """The policies to fit to, their values, and with only one, what each of its pairs leads to."""
    if options.deployed is None:
        check_numbers(options.count * target.counts.size, "Use a lower `count`.", "pve", "count")
        return *improving(target, options.count, rng, mixed), None
    values = values_of(target, options.deployed[None])
    ahead = (target.kernel @ target.worth(values))[..., 0]
    return options.deployed[None], values, np.where(options.deployed > 0, ahead, np.inf)


def pve(target: Target, options: Options, rng: np.random.Generator) -> Fitter:
    """Proper value equivalence: under each policy, the model's backup leaves its values alone.

    The loss is the sum over policies of |T-hat v - v|^2. A deterministic policy uses one pair in
    each state, so with the values written in a few principal components, the thousands of policies
    add up to one Gram matrix a pair.
    """
    drawn, values, ranking = chosen(target, options, rng, options.stochastic)
    if options.stochastic or options.deployed is not None:
        return Descent(target, Unrolled(target, drawn, values, 1), ranking)
    worth = target.worth(values)
    basis = components(worth, COMPONENTS)
    terms = (worth - worth.mean(axis=0)).T @ basis
    gram = np.tensordot(drawn, terms[:, :, None] * terms[:, None], axes=(0, 0))
    return Descent(target, matching(target, basis, gram))


def at_random(target: Target, count: int, rng: np.random.Generator, mixed: bool = False) -> Floats:
    """Uniform over the deterministic policies or, if `mixed`, over the stochastic ones."""
    weights = rng.exponential(size=(count, *target.counts.shape))
    return target.normalised(weights) if mixed else _best(target, weights)


def _best(target: Target, scores: Floats) -> Floats:
    choice = np.where(target.available, scores, -np.inf).argmax(axis=1)
    taken = choice[:, None] == np.arange(scores.shape[1])[:, None]
    return (taken & target.available).astype(float)


def _solve(target: Target, policies: Floats, paid: Floats, discount: float) -> Floats:
    """The expected discounted sum of `paid`, (n, S), under each policy: (S, n)."""
    size = paid.shape[1]
    batch, found = max(1, _BATCH_NUMBERS // size**2), []
    moves = -discount * target.transitions.transpose(1, 0, 2)
    for begin in range(0, len(paid), batch):
        part = slice(begin, begin + batch)
        system = (policies[part].transpose(2, 0, 1) @ moves).transpose(1, 0, 2)
        system[:, np.arange(size), np.arange(size)] += 1
        found.append(np.linalg.solve(system, paid[part, :, None])[..., 0])
    return np.concatenate(found, dtype=float).T


def values_of(target: Target, policies: Floats) -> Floats:
    return _solve(target, policies, (policies * target.reward).sum(axis=1), target.gamma)


def variances_of(target: Target, policies: Floats, values: Floats) -> Floats:
    """Of the return from each state. A pair's reward may be correlated with its arrival."""
    worth = target.arrivals.reward[:, None] + target.worth(values)
    level = worth.mean(axis=0)
    worth = worth - level
    gap = target.mean[..., None] + level - values
    by_pair = target.kernel @ worth**2 + 2 * gap * (target.kernel @ worth) + gap**2
    by_pair += target.variance[..., None] + 2 * target.covariance @ worth
    local = np.einsum("nas,asn->ns", policies, by_pair)
    return np.maximum(_solve(target, policies, local, target.gamma**2), 0)


def improving(
    target: Target, count: int, rng: np.random.Generator, mixed: bool = False
) -> tuple[Floats, Floats]:
    """Policies met along runs of noisy policy iteration, from bad to nearly optimal, with values.

    Policies drawn at random are nearly all bad, and say little about those that a planner compares.
    """
    runs = -(-count // _STEPS)
    current, met, worth = at_random(target, runs, rng, mixed), [], []
    with progress.task("policies", _STEPS) as advance:
        for _ in range(_STEPS):
            values = values_of(target, current)
            met.append(current)
            worth.append(values)
            gains = target.reward[..., None] + target.kernel @ target.worth(values)
            greedy = _best(target, target.sign * gains.transpose(2, 0, 1))
            luck = rng.random((runs, 1, len(values)))
            current = np.where(luck < _IMPROVED, greedy, current)
            current = np.where(luck > 1 - _SCRAMBLED, at_random(target, runs, rng, mixed), current)
            advance(1)
    kept = np.linspace(runs * _STEPS - 1, 0, count).astype(np.intp)
    return np.concatenate(met)[kept], np.concatenate(worth, axis=1)[:, kept]
