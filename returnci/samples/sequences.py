"""Confidence sequences: bounds on one row's outcomes that hold at all sample sizes at once.

In a log the number of samples of a row depends on what happened, so no fixed-size bound applies.
Each bound here fails, ever, with probability at most exp(log_level). None narrows as the level
falls, so a caller may use less than a row's share, by an amount that depends on the data.

For a band on a reward, write it as Q(U), with Q its quantile function and U uniform. For a fixed
level p, the count of U <= p is binomial. If that count is at most c, the (c + 1)-th least reward is
at least Q(p). A payoff that rises with the reward is then greatest under one law, the band's edge.
"Confidence sets" and "Noisy rewards" in docs/derivations/data.md derive them all.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.numerics import segments
from returnci.numerics.bisection import edge
from returnci.numerics.segments import Floats, Ints, Mask

# Added to a log-likelihood, for its rounding, with 1e-13 for each sample: `betaln` errs by a few
# EPS of n log n. Validity rests on both.
_SLACK = 1e-9
# The levels p are sin^2(pi j / 2^(depth + 1)), where a binomial's spread is about even. Each depth
# from the first to the last has an equal share of the level. Only width rests on these.
_FIRST_DEPTH, _LAST_DEPTH = 5, 8
# Speed only: a transition with n samples uses about this many times sqrt(n) of the levels.
_FINENESS = 3


def log_share(rank: Ints | int) -> Floats:
    """The log of j^(-1/2) - (j + 1)^(-1/2), which falls with j and sums to 1."""
    root, after = np.sqrt(rank), np.sqrt(rank + 1)
    return -np.log(root * after * (root + after))


def log_mixture(c: Ints, n: Ints) -> Floats:
    """The log of B(c + 1/2, n - c + 1/2) / pi: a likelihood, averaged over Jeffreys's prior."""
    beta = allowance("sequences: all sample sizes", scipy.special.betaln(c + 0.5, n - c + 0.5))
    slack = allowance("sequences: rounding of a likelihood", _SLACK + 1e-13 * n)
    return beta - math.log(math.pi) - slack


def probabilities(count: Ints, samples: Ints, log_level: float) -> tuple[Floats, Floats]:
    """The least and greatest p with p^c (1 - p)^(n - c) >= level p B(c + 1/2, n - c + 1/2) / pi.

    This is Ville's inequality with the share p of the level given to an outcome of probability p.
    The shares sum to 1 however many outcomes there are, so they need not be known.
    """
    base = int(samples.max()) + 1
    pairs, back = np.unique(count * base + samples, return_inverse=True)
    c, n = np.divmod(pairs, base)
    least = log_level + log_mixture(c, n)
    power = c - allowance("sequences: the union over outcomes", 1, unpaid=0)

    def ruled_out(p: Floats) -> Mask:
        return scipy.special.xlogy(power, p) + scipy.special.xlog1py(n - c, -p) < least

    low, high = edge(ruled_out, np.array([[0.0], [1.0]]), c / n, 56) + np.zeros(len(c))
    return low[back], high[back]


def unseen_mass(seen: Ints, samples: Ints, log_level: float, possible: int | None) -> Floats:
    """A bound on the total probability of the outcomes that have not occurred.

    `seen` counts the distinct outcomes, of `possible` in all if that is known. The unseen mass M
    only falls, and (1 - q)^seen / (product of 1 - q M_t) is a martingale for each fixed q.
    """
    share = allowance("unseen mass: the union over counts", log_share(seen))
    cost = allowance("unseen mass: rounding", _SLACK) - log_level - share
    if possible is not None:
        cost += allowance("unseen mass: two bounds share a level", math.log(2))
    # -log(1 - q). Validity needs it to rise with the cost, concave and from 0; the rest is width.
    rate = np.log1p(cost / seen + np.sqrt(2 * cost / seen))
    spent = cost + allowance("unseen mass: each outcome seen costs its rate", rate * seen)
    mass = np.expm1(-spent / samples) / np.expm1(-rate)
    if possible is not None:
        # A union over the sets of outcomes that might be the only ones to occur.
        log_sets = -scipy.special.betaln(seen + 1, possible - seen + 1) - math.log(possible + 1)
        spent = cost + allowance("unseen mass: the union over sets of outcomes", log_sets)
        mass = np.minimum(mass, -np.expm1(-spent / samples))
    return np.minimum(mass, 1.0)


@dataclass(frozen=True, eq=False)
class RewardLaws:
    """For each entry, a law of sign * reward that is stochastically no less than the true one."""

    first: Ints  # (entries + 1,)
    reward: Floats  # (atoms,), and so is the next
    mass: Floats  # multiples of 2^-40, so that each entry's sum to exactly 1

    @staticmethod
    def certain(reward: Floats) -> "RewardLaws":
        return RewardLaws(np.arange(len(reward) + 1), reward, np.ones(len(reward)))

    @cached_property
    def mixing(self) -> sparse.csr_array:
        """Its product with values by atom is their mean by entry."""
        return segments.as_matrix(self.mass, np.arange(len(self.mass)), self.first, len(self.mass))

    def take(self, entries: Ints) -> "RewardLaws":
        atoms, first = segments.select(entries, self.first)
        return RewardLaws(first, self.reward[atoms], self.mass[atoms])

    @staticmethod
    def joined(*parts: "RewardLaws") -> "RewardLaws":
        first = segments.boundaries(np.concatenate([np.diff(each.first) for each in parts]))
        reward = np.concatenate([each.reward for each in parts])
        return RewardLaws(first, reward, np.concatenate([each.mass for each in parts]))

    def followed_by(self, reward: float) -> "RewardLaws":
        """With one more entry, which surely pays this."""
        return RewardLaws.joined(self, RewardLaws.certain(np.array([reward])))


def upper_edges(
    reward: Floats, count: Ints, first: Ints, top: Floats, log_level: Floats
) -> RewardLaws:
    """Each segment holds a transition's distinct rewards, ascending, with their counts.

    `top` is the greatest reward that each could pay. The edges of the rewards and those of their
    negatives come from one two-sided bound, which fails with probability at most exp(log_level).
    """
    samples = segments.sums(count, first)
    depth = np.ceil(np.log2(_FINENESS * np.sqrt(samples))).astype(np.intp)
    depth = np.clip(depth, _FIRST_DEPTH, _LAST_DEPTH)
    atoms = segments.boundaries(1 << depth)
    entry = segments.owners(atoms)
    j = (np.arange(atoms[-1]) - atoms[entry] + 1) << (_LAST_DEPTH - depth[entry])
    levels, log_shares = _levels()
    # The mass between a level and the one before it goes to the bound on that level's quantile.
    mass = levels[j] - levels[j - (1 << (_LAST_DEPTH - depth[entry]))]
    most = samples[entry]
    inner = levels[j] < 1
    at, n = j[inner], most[inner]
    shares = allowance("reward band: the union over levels", log_shares[at])
    most[inner] = _most_below(levels[at], n, log_level[entry[inner]] + shares)
    # The reward of rank most + 1, if there is one.
    passed = segments.boundaries(count)
    place = np.searchsorted(passed, passed[first[entry]] + most, "right") - 1
    ranked = reward[np.minimum(place, len(reward) - 1)]
    beyond = allowance("reward band: past the greatest reward seen", top[entry], unpaid=ranked)
    bound = np.where(most < samples[entry], ranked, beyond)
    merged = segments.runs((np.diff(entry) != 0) | (np.diff(bound) != 0))
    kept = merged[:-1]
    sizes = np.bincount(entry[kept])
    return RewardLaws(segments.boundaries(sizes), bound[kept], segments.sums(mass, merged))


def _levels() -> tuple[Floats, Floats]:
    """The levels from 0 to 1, which are exactly symmetric, and the log of each one's share."""
    j = np.arange(2**_LAST_DEPTH + 1)
    half = np.ldexp(np.rint(np.ldexp(np.sin(np.pi * j / (2 * j[-1])) ** 2, 40)), -40)
    levels = np.where(2 * j <= j[-1], half, 1 - half[::-1])
    # The levels that are new at one depth share that depth's part. The first depth has the rest.
    new = np.maximum(j[-1] // (2 * np.maximum(j & -j, 1)), 1)
    sharing = np.where(new < 2**_FIRST_DEPTH, 2**_FIRST_DEPTH - 1, new)
    depths = allowance("reward band: the union over depths", _LAST_DEPTH - _FIRST_DEPTH + 1, 1)
    return levels, -np.log(sharing * depths)


def _most_below(p: Floats, n: Ints, log_level: Floats) -> Ints:
    """The greatest c with p^c (1 - p)^(n - c) >= level B(c + 1/2, n - c + 1/2) / pi.

    The log of the ratio is concave in c and peaks near n p, so bisection finds it.
    """

    def allowed(c: Ints) -> Mask:
        return c * np.log(p) + (n - c) * np.log1p(-p) >= log_level + log_mixture(c, n)

    return edge(allowed, np.minimum(np.floor(n * p).astype(np.int64) + 1, n), n + 1, whole=True)
