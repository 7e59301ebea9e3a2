"""A finite chain that stands in for a one-dimensional system, with bounds on the difference.

Knots are fixed points of the box. At each step the state moves at random to one of the two around
it, keeping its mean, and that knot pays the reward and sets the drift. A state of the chain is a
knot and an action. Every switch of the policy is a knot, so each side keeps its own action. Under
a policy by step, the knots and the states are those of all its phases together.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.model.chain import Chain
from returnci.model.schedule import Schedule
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.systems.grid.system import Controlled, normal_mass

# Validity: six Gauss-Legendre nodes are exact to rounding on a gap where the log of the density
# changes by at most _GENTLE. _ROUNDING is a wide margin on the relative error of a probability.
_NODES, _GENTLE, _ROUNDING = 6, 0.5, 1e-8


@dataclass(frozen=True, eq=False)
class Knots:
    """The knots, and what one step through them can change. Means are in units of the noise."""

    control: Controlled
    points: Floats
    weights: Floats  # (phases, gaps, actions): the policy between neighbouring knots
    means: Floats  # (knots, actions), and so is the next
    rewards: Floats
    log_ratio: float  # of the system's density to the chain's
    mean_error: float  # of the interpolated drift
    reward_error: float  # of the interpolated reward
    reward_jump: float  # between neighbouring knots
    reward_range: Range

    def outcomes(self, reach: float) -> float:
        """About how many the chain has, if it follows the noise for so many deviations."""
        states = float(np.count_nonzero(_used(self.weights)))
        width = (self.points[-1] - self.points[0]) / self.control.system._noise[0]
        share = min(1.0, 2 * reach / width + 3 / len(self.points))
        return len(self.weights) * states * states * share


def place(control: Controlled, gaps: int) -> Knots:
    """Equally spaced knots, and one more at each switch of the policy."""
    system = control.system
    assert system._curvatures is not None
    (edges,), (std,) = system._edges, system._noise
    switches = edges[1:-1][np.diff(control.weights, axis=1).any(axis=(0, 2))]
    points = np.union1d(np.linspace(edges[0], edges[-1], gaps + 1), switches)
    weights = control.weights[:, system._cell(points[:-1, None])]
    means, rewards = system._tabulate(points[:, None])
    means, taken, used = means[:, :, 0], weights.any(axis=0), _used(weights)
    drift_error, reward_error = np.diff(points).max() ** 2 / 8 * np.array(system._curvatures)
    size = np.abs(means[used]).max() + np.abs(points).max()
    drift_error += allowance("continuous: rounding of the drift", 8 * EPS) * size
    paid = rewards[used]
    reward_error += allowance("continuous: rounding of the reward", 8 * EPS) * np.abs(paid).max()
    jump = min(float(np.abs(np.diff(means, axis=0))[taken].max() / std), 1e100)
    reward_jump = float(np.abs(np.diff(rewards, axis=0))[taken].max())
    between = allowance("continuous: rewards between knots", reward_error)
    rounding = allowance("continuous: rounding of the chain's probabilities", _ROUNDING)
    return Knots(
        control,
        points,
        weights,
        means,
        rewards,
        log_ratio=allowance("continuous: step 2", jump**2 / 8) + rounding,
        mean_error=allowance("continuous: step 1", float(drift_error / std)),
        reward_error=allowance("continuous: step 3, the bias", float(reward_error)),
        reward_jump=allowance("continuous: step 3, the jump", reward_jump),
        reward_range=Range(float(paid.min() - between), float(paid.max() + between)),
    )


def _used(weights: Floats) -> Mask:
    """The pairs of a knot and an action that are states of the chain."""
    taken = weights.any(axis=0)
    return np.pad(taken, ((1, 0), (0, 0))) | np.pad(taken, ((0, 1), (0, 0)))


def knot_schedule(knots: Knots, reach: float) -> Schedule:
    """Noise beyond `reach` standard deviations may be left out."""
    system, points, used = knots.control.system, knots.points, _used(knots.weights)
    (std,), gaps, means = system._noise, len(points) - 1, knots.means[used]
    nearest = np.clip(means, points[0], points[-1])
    far = allowance("continuous: the reach of the noise", reach, unpaid=1) * std
    first = np.maximum(np.searchsorted(points, nearest - far) - 1, 0)
    band = int((np.minimum(np.searchsorted(points, nearest + far, "right"), gaps) - first).max())
    gap = np.minimum(first, gaps - band)[:, None] + np.arange(band)
    with np.errstate(over="ignore"):
        z = np.clip((points[gap] - means[:, None]) / std, -1e100, 1e100)
    width = np.diff(points)[gap] / std
    down, up = _split(z, width)
    # The clipped tails land on the end knots.
    down[:, 0] += (gap[:, 0] == 0) * normal_mass(np.array(-np.inf), z[:, 0])
    up[:, -1] += (gap[:, -1] == gaps - 1) * normal_mass((z + width)[:, -1], np.array(np.inf))

    starts = system._starts[:, 0]
    begun = np.minimum(np.searchsorted(points, starts, "right"), gaps) - 1
    share = (starts - points[begun]) / np.diff(points)[begun]
    masses = system._chances * [[1 - share], [share]]
    start = _to_states(knots.weights[0], used, begun[None], *masses).toarray()[0]

    def chain(weights: Floats) -> Chain:
        matrix = _to_states(weights, used, gap, down, up)
        counts = np.diff(matrix.indptr)
        matrix.data /= np.repeat(matrix.sum(axis=1), counts)
        reward, origin = np.repeat(knots.rewards[used], counts), np.arange(len(start))
        return Chain(matrix.indptr, matrix.data, reward, matrix.indices, start, origin)

    # A state holds its action, so the step before a phase begins already draws that phase's.
    begins = [max(step - 1, 0) for step in knots.control.begins]
    phases = dict(zip(begins, knots.weights, strict=True))
    (_, opening), *later = ((step, chain(weights)) for step, weights in phases.items())
    return Schedule(opening, tuple(later))


def _to_states(
    weights: Floats, used: Mask, gap: Ints, down: Floats, up: Floats
) -> sparse.csr_array:
    """From each row's mass at the lower and upper knots of gaps, to its mass on the states."""
    (rows, band), gaps = gap.shape, len(weights)
    state = np.cumsum(used).reshape(used.shape) - 1
    where, action = np.nonzero(weights)
    total = sparse.csr_array((rows, int(used.sum())))
    for side, mass in enumerate((down, up)):
        entries = weights[where, action], (where, state[where + side, action])
        choice = sparse.csr_array(entries, shape=(gaps, total.shape[1]))
        layout = mass.ravel(), gap.ravel(), np.arange(rows + 1) * band
        total += sparse.csr_array(layout, shape=(rows, gaps)) @ choice
    total.eliminate_zeros()
    return total


def _split(z: Floats, width: Floats) -> tuple[Floats, Floats]:
    """The normal mass on [z, z + width], shared between its ends so that its mean is kept."""
    down, up = np.zeros(z.shape), np.zeros(z.shape)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    for share, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        mass = weight * width * _density(z + share * width)
        down += (1 - share) * mass
        up += share * mass
    # The closed form loses digits on a narrow gap, and quadrature on a wide one.
    wide = width * (np.abs(z) + width + 1) > _GENTLE
    low, high = z[wide], (z + width)[wide]
    mass, moment = normal_mass(low, high), _density(low) - _density(high)
    down[wide], up[wide] = (high * mass - moment) / width[wide], (moment - low * mass) / width[wide]
    return np.maximum(down, 0), np.maximum(up, 0)


def _density(z: Floats) -> Floats:
    return np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
