"""A user's own continuous system: s' = clip(drift(s, a) + Gaussian noise, box).

Its finite model has a state for each cell of the box, which stands for the cell's midpoint. Under
a policy, the subject's law is taken from that model, and its runs from the system itself.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from returnci.bounds.subject import Sample
from returnci.core import limits, settings
from returnci.core.errors import InputError, at_key, quote
from returnci.core.settings import Question
from returnci.model import ends, labelled, mdp
from returnci.model.labelled import numbers
from returnci.model.labels import label
from returnci.model.mdp import MDP
from returnci.model.outcomes import Outcomes
from returnci.model.policy import Policy
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.simulation.processes import Process
from returnci.systems.finite.chain_subject import ChainSubject

Function = Callable[[Floats, Any], Any]

_CHECK_POINTS = 1025  # Only what is refused: where a stated curvature is checked.
# The deviations followed, by dimensions; the rest folds into the last cell. This defines the grid's
# model, and no guarantee for the system itself rests on it.
_REACH = {1: 38.0, 2: 5.0, 3: 4.0}


def _listed(actions: Any) -> list[Any]:
    """A set has no order of its own, and the columns of a policy need one."""
    if not np.iterable(actions):
        raise InputError(f"actions must be a list, not {quote(actions)}.")
    labelled.check_unmasked(actions, "actions")
    if not isinstance(actions, set | frozenset):
        return list(actions)
    try:
        return sorted(actions)
    except TypeError:
        raise InputError("this set of actions has no order. Give a list.") from None


def _as_mapping(start: Any) -> Any:
    """A Series with an index of its own says what a mapping would."""
    axes = labelled.axes(start)
    if len(axes) != 1 or axes[0].default:
        return start
    pairs = dict(zip(axes[0].labels, np.asarray(start, dtype=object), strict=True))
    if len(pairs) < len(axes[0].labels):
        raise InputError("start has a label twice. Keep one.", "start")
    return pairs


class ContinuousSystem:
    """A system in a box of one to three dimensions, with a finite set of actions.

    Args:
        drift, reward: Functions of many states and one action. States have shape (n,) in one
            dimension and (n, d) in more. `drift` returns that shape, and `reward` returns (n,).
        noise_std: A number, or shape (d,). The noise is independent across dimensions.
        low, high: The corners of the box, likewise.
        actions: The values that the two functions take as their action.
        cells: The grid's cells a dimension, likewise. A policy gives an action for each cell.
        start: A position, or a mapping from positions to probabilities. By default, the middle.
        drift_curvature, reward_curvature: In one dimension, bounds on the size of the second
            derivatives in s, for every action. With both, intervals hold for the system itself.

    >>> box = {"low": -1, "high": 1, "cells": 4, "noise_std": 0.1}
    >>> ContinuousSystem(lambda s, a: s + a, lambda s, a: -s * s, actions=[0, 1], **box).midpoints
    array([-0.75, -0.25,  0.25,  0.75])
    """

    def __init__(
        self,
        drift: Function,
        reward: Function,
        *,
        noise_std: Any,
        low: Any,
        high: Any,
        actions: Iterable[Any],
        cells: Any,
        start: Any = None,
        drift_curvature: float | None = None,
        reward_curvature: float | None = None,
    ) -> None:
        if not (callable(drift) and callable(reward)):
            raise InputError("drift and reward must be functions of the states and an action.")
        self._functions, self._actions = {"drift": drift, "reward": reward}, _listed(actions)
        given = {"low": low, "high": high, "noise_std": noise_std, "cells": cells}
        start = _as_mapping(start)
        # Keys that are words, such as "x" and "y", name dimensions and not positions.
        keys = start if isinstance(start, Mapping) else ()
        if all(isinstance(key, str) and math.isnan(settings.to_float(key)) for key in keys):
            given["start"] = start
        given = labelled.in_one_order({name: (value, "x") for name, value in given.items()})
        start = given.pop("start", start)
        try:
            arrays = np.broadcast_arrays(*(np.atleast_1d(numbers(v, k)) for k, v in given.items()))
        except ValueError as error:
            raise InputError(f"give low, high, noise_std and cells one length ({error}).") from None
        self._low, self._high, self._noise, counts = arrays
        if counts.ndim > 1 or not 1 <= len(counts) <= 3:
            raise InputError("a continuous system has one to three dimensions.")
        if not (np.abs(arrays[:2]).max() <= limits.REWARD and (self._low < self._high).all()):
            raise InputError("give finite ends for the box, with `low` below `high`.")
        for std in self._noise:
            settings.positive(std, "noise_std")
        self._shape = tuple(settings.whole(n, "cells", 2, limits.GRID_CELLS) for n in counts)
        self._labels = [label(action) for action in self._actions]
        try:
            distinct = len(set(self._labels))
        except TypeError:
            raise InputError("each action must be a number, a name or a tuple.") from None
        if not 0 < distinct == len(self._actions):
            raise InputError("list at least one action, and each only once.")
        self._starts, self._chances = self._read_start(start)
        self._curvatures = self._read_curvatures(drift_curvature, reward_curvature)

    def __repr__(self) -> str:
        return f"ContinuousSystem({' x '.join(map(str, self._shape))} cells)"

    @cached_property
    def midpoints(self) -> Floats:
        """The middle of each cell, in the order of `mdp.states`: shaped (n,), or (n, d)."""
        return self._squeezed(self._centres)

    @cached_property
    def mdp(self) -> MDP:
        """The finite model in which each cell stands for its midpoint."""
        cells, actions = math.prod(self._shape), len(self._actions)
        # How many cells one step can reach, in each dimension.
        reach = _REACH[len(self._shape)] * self._noise / [e[1] - e[0] for e in self._edges]
        bands = np.minimum(self._shape, 2 * np.ceil(reach) + 1).astype(int).tolist()
        if (count := actions * cells * math.prod(bands)) > limits.GRID_OUTCOMES:
            raise InputError(
                f"the grid would have {count:,} outcomes, past the limit of "
                f"{limits.GRID_OUTCOMES:,}. Use fewer cells.",
                *("model", "cells"),
            )
        (means, rewards), rows = self._tabulate(self._centres), cells * actions
        chance, target = np.ones((rows, 1)), np.zeros((rows, 1), dtype=np.intp)
        for axis, edges in enumerate(self._edges):
            along, cell = _along(edges, self._noise[axis], means[..., axis].ravel(), bands[axis])
            chance = (chance[:, :, None] * along[:, None]).reshape(rows, -1)
            target = (target[:, :, None] * self._shape[axis] + cell[:, None]).reshape(rows, -1)
        states: Any = range(cells)
        if len(self._shape) == 1:
            rounded = [label(float(f"{x:.12g}")) for x in self.midpoints]
            states = labelled.Names(rounded, [label(x) for x in self.midpoints])
        row, column = np.nonzero(chance)
        state, action = np.divmod(row, actions)
        moves = target[row, column], chance[row, column], rewards.ravel()[row]
        table = Outcomes(states, self._labels, state, action, *moves, np.zeros(len(row), bool))
        return mdp.build(table, (), np.bincount(self._cell(self._starts), self._chances, cells))

    # The rest is for the package's own use. Positions are always shaped (n, d).

    @cached_property
    def _edges(self) -> list[Floats]:
        edges = []
        for low, high, count in zip(self._low, self._high, self._shape, strict=True):
            # Measured from the middle, a symmetric box gets symmetric cells.
            inner = (low + high) / 2 + (np.arange(1, count) - count / 2) * ((high - low) / count)
            edges.append(np.concatenate([[low], inner, [high]]))
        return edges

    @cached_property
    def _centres(self) -> Floats:
        axes = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in self._edges), indexing="ij")
        return np.column_stack([axis.ravel() for axis in axes])

    def _cell(self, positions: Floats) -> Ints:
        pairs = zip(self._edges, positions.T, strict=True)
        index = [np.searchsorted(edges[1:-1], x, side="right") for edges, x in pairs]
        return np.asarray(np.ravel_multi_index(index, self._shape))

    def _squeezed(self, positions: Floats) -> Floats:
        return positions[:, 0] if len(self._shape) == 1 else positions

    def _evaluate(self, positions: Floats, action: int) -> tuple[Floats, Floats]:
        """The means of the next positions, and the rewards."""
        states, found = self._squeezed(positions), []
        for name, shape in (("drift", states.shape), ("reward", states.shape[:1])):
            try:
                given = self._functions[name](states.copy(), self._actions[action])
            except (TypeError, ValueError) as error:  # As one written for a single state does.
                raise InputError(
                    f"{name}(s, {quote(self._actions[action])}) raised {quote(error)}. "
                    "Write it for an array of states and one action."
                ) from error
            result = numbers(given, name)
            if result.shape not in ((), shape) or not (np.abs(result) <= limits.REWARD).all():
                raise InputError(
                    f"{name}(s, {quote(self._actions[action])}) must give finite numbers of shape "
                    f"{shape}, and gave shape {result.shape}. Write it for an array of states."
                )
            found.append(np.broadcast_to(result, shape))
        return found[0].reshape(positions.shape), found[1]

    def _tabulate(self, positions: Floats) -> tuple[Floats, Floats]:
        """The same for every action: shaped (n, actions, d) and (n, actions)."""
        found = [self._evaluate(positions, action) for action in range(len(self._actions))]
        return np.stack([m for m, _ in found], axis=1), np.stack([r for _, r in found], axis=1)

    def _read_start(self, start: Any) -> tuple[Floats, Floats]:
        pairs = start.items() if isinstance(start, Mapping) else [(start, 1.0)]
        positions, size, middle = [], len(self._shape), (self._low + self._high) / 2
        for at, _ in pairs:
            position = middle if at is None else np.ravel(np.array(at, object))
            with at_key("start"):
                if len(position) != size:
                    raise InputError(f"give a start position as {size} number{'s'[: size - 1]}.")
                box = zip(position, self._low, self._high, strict=True)
                positions.append([settings.real(x, "a start position", a, b) for x, a, b in box])
        chances, _ = ends.start_distribution([p for _, p in pairs], range(len(positions)))
        return np.array(positions), chances

    def _read_curvatures(self, drift: Any, reward: Any) -> tuple[float, float] | None:
        """Refuse bounds that second differences contradict. Between points they are trusted."""
        if drift is None and reward is None:
            return None
        if drift is None or reward is None or len(self._shape) > 1:
            raise InputError(
                "give both drift_curvature and reward_curvature, in one dimension only."
            )
        drift = settings.real(drift, "drift_curvature", 0)
        reward = settings.real(reward, "reward_curvature", 0)
        points = np.linspace(self._low, self._high, _CHECK_POINTS)
        step, reach = float(points[1, 0] - points[0, 0]), float(np.abs(points).max())
        means, rewards = self._tabulate(points)
        for name, bound, values in (("drift", drift, means), ("reward", reward, rewards)):
            slope = float(np.abs(np.diff(values, axis=0)).max()) / step
            rounding = 64 * EPS * (float(np.abs(values).max()) + slope * reach)
            seen = (float(np.abs(np.diff(values, 2, axis=0)).max()) - rounding) / step**2
            if seen > bound:
                digits = 10 ** (math.floor(math.log10(seen)) - 2)
                raise InputError(
                    f"{name}_curvature is {bound:g}, but the second derivative of the {name} "
                    f"reaches {math.ceil(seen / digits) * digits:.3g}. Give a bound that holds for "
                    "every action; a function with a jump or a kink has none."
                )
        return drift, reward


def _along(edges: Floats, std: float, mean: Floats, band: int) -> tuple[Floats, Ints]:
    """In one dimension, the chances of a band of cells around each mean, and those cells."""
    first = np.clip(np.searchsorted(edges, mean) - 1 - band // 2, 0, len(edges) - 1 - band)
    index = first[:, None] + np.arange(band + 1)
    z = (edges[index] - mean[:, None]) / std
    z[:, 0], z[:, -1] = -np.inf, np.inf
    return normal_mass(z[:, :-1], z[:, 1:]), index[:, :-1]


def normal_mass(low: Floats, high: Floats) -> Floats:
    """Differences of the nearer tail keep the digits of small probabilities."""
    from scipy.special import ndtr

    sign = np.where(low > 0, -1.0, 1.0)
    return np.abs(ndtr(sign * high) - ndtr(sign * low))


@dataclass(frozen=True, eq=False)
class Controlled:
    """A system under a policy that is the same throughout each cell.

    It is also the simulator of the system itself, whose state is a point and then the step.
    """

    system: ContinuousSystem
    weights: Floats  # (phases, cells, actions)
    begins: Sequence[int] = (0,)  # the step at which each phase takes over
    finishes = False

    @cached_property
    def _cumulative(self) -> Floats:
        return self.weights.cumsum(axis=2)[:, :, :-1]

    def begin(self, count: int, rng: np.random.Generator) -> Floats:
        points = rng.choice(self.system._starts, count, p=self.system._chances)
        return np.column_stack([points, np.zeros(count)])

    def step(self, state: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        system, state, step = self.system, state[:, :-1], state[:, -1]
        passed = self._cumulative[bisect_right(self.begins, step[0]) - 1, system._cell(state)]
        actions = (rng.random((len(state), 1)) >= passed).sum(axis=1)
        after, reward = rng.normal(0, system._noise, state.shape), np.zeros(len(state))
        for action in np.flatnonzero(np.bincount(actions)).tolist():
            taking = np.flatnonzero(actions == action)
            mean, reward[taking] = system._evaluate(state[taking], action)
            after[taking] += mean
        return reward, np.column_stack([np.clip(after, system._low, system._high), step + 1])

    def finished(self, state: Floats) -> Mask:
        return np.zeros(len(state), dtype=bool)

    def locate(self, state: Floats) -> Ints:
        return self.system._cell(state[:, :-1])


def controlled(system: ContinuousSystem, policy: Policy) -> Controlled:
    begins = [0, *(step for step, _ in policy.later)]
    weights = np.array([policy.at(t).weights.reshape(len(system.midpoints), -1) for t in begins])
    if not weights.any(axis=2).all():
        raise InputError("the system can reach any cell: give an action in each.", "policy")
    return Controlled(system, weights, begins)


@dataclass(frozen=True, eq=False, kw_only=True)
class Gridded(ChainSubject):
    control: Controlled
    gridded = True

    def process(self) -> Process:
        return self.control

    def sample(self, question: Question) -> Sample:
        returns = self.simulate(question.trajectories, self.own_stream(question))
        terms = ("The runs are sampled from the continuous system, not from its grid.",)
        return Sample(returns, returns, "model", terms)
