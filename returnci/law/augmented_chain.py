"""A model under a policy that looks at the return so far: a Markov chain on (state, return).

Every bound holds for the exact return so far, and for one that is summed step by step in floating
point. The end of the run is one more state, after those of the model.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from returnci.core import limits
from returnci.core.allowances import allowance, padded
from returnci.law.listing import RunList
from returnci.law.support import discounted_outward, effective_horizon
from returnci.model.chain import Step, factor
from returnci.model.mdp import MDP
from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, lattice, segments
from returnci.numerics.discount import STEPS_ERROR, discounted_steps
from returnci.numerics.kernel import Masses
from returnci.numerics.rounding import dot_error, outward, sum_error, sum_up
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import STEP_COST

_LAST_BITS = (1 << 24) - 1  # Any mask is valid for the floats. No short decimal ends in such zeros.
# Speed and width only: the most steps, and entries, for which the rest is kept step by step; and
# the most sweeps, and operations, for a bound on it that serves every step.
_LISTED_STEPS, _LISTED, _SWEEPS, _SWEEP_WORK = 5_000, 1e7, 300, 1e8
# Speed and memory only: outcomes times stretches, past which no wait is looked for.
_MOST_WAITS = 5e6


class BandOutcomes(NamedTuple):
    """The outcomes of some bands, grouped by `first`."""

    first: Ints
    chance: Floats
    reward: Floats
    after: Ints


@dataclass(frozen=True, eq=False)
class AugmentedChain:
    policy: TrackingPolicy
    gamma: float
    horizon: float
    _steps: dict[MDP, Step] = field(default_factory=dict, init=False)

    @property
    def mdp(self) -> MDP:
        return self.policy.mdp

    @property
    def end(self) -> int:
        return len(self.mdp.states)

    @cached_property
    def phases(self) -> list[MDP]:
        return list(dict.fromkeys(map(self.mdp.at, self.mdp.begins(self.horizon))))

    @cached_property
    def final(self) -> Floats:
        given = self.mdp.final_reward
        return np.zeros(self.end + 1) if given is None else np.append(given, 0.0)

    @cached_property
    def largest_reward(self) -> float:
        rewards = [self.final, *(phase.reward for phase in self.phases)]
        return max(float(np.abs(each).max()) for each in rewards)

    @cached_property
    def longest(self) -> int:
        """The most steps that are ever followed."""
        return int(min(effective_horizon(self.gamma, self.horizon), limits.HORIZON))

    @cached_property
    def unit(self) -> float | None:
        """A power of two of which every return so far is an exact multiple, if there is one."""
        rewards = np.concatenate([self.final, *(phase.reward for phase in self.phases)])
        unit = lattice.binary_unit(rewards) if self.gamma == 1 else None
        return unit if unit and self.largest_reward * (self.longest + 1) < 2**53 * unit else None

    @cached_property
    def sum_error(self) -> float:
        """Of a run's return, relative to the sum of its terms' sizes, and of `discounted_steps`."""
        error = 0.0 if self.unit else sum_error(self.longest + 1.0) + STEPS_ERROR
        return allowance("augmented: rounding of a whole run", error)

    @cached_property
    def step_error(self) -> float:
        """The relative error of a mean over the outcomes of one band."""
        outcomes = max(int(np.diff(phase.first_outcome).max()) for phase in self.phases)
        return 2 * dot_error(float(outcomes * np.diff(self.policy.bands.first).max()))

    def moves(self, band: Ints, t: int) -> BandOutcomes:
        bands, model = self.policy.bands, self.mdp.at(t)
        entry, by_band = segments.select(band, bands.first)
        outcome, by_entry = segments.select(bands.row[entry], model.first_outcome)
        chance = model.probability[outcome]
        if self.policy.probability is not None:
            chance *= segments.spread_out(bands.weight[entry], by_entry)
            np.maximum(chance, np.finfo(float).tiny, out=chance)
        after = model.next_state[outcome].astype(np.int64)
        after[model.terminated[outcome]] = self.end
        return BandOutcomes(by_entry[by_band], chance, model.reward[outcome], after)

    def step(self, t: int) -> Step:
        """From the model's rows. This and the next four make the chain `Listable`."""
        if (model := self.mdp.at(t)) not in self._steps:
            outcomes = model.probability, model.successor, model.first_outcome
            self._steps[model] = factor(segments.as_matrix(*outcomes, self.end + 1), model.reward)
        return self._steps[model]

    def rows(self, runs: RunList) -> Masses | None:
        """None if a run is within rounding of a change of action."""
        bands, (low, high) = self.policy.bands, runs.earned
        band = bands.find(runs.state, runs.step, high)
        self.policy.refuse_silence(band < 0, runs.state, runs.step, high)
        low = allowance("augmented: a run within rounding of a threshold", low, high)
        if (low < bands.least[band]).any():
            return None
        entry, first = segments.select(band, bands.first)
        mass = np.maximum(segments.spread_out(runs.mass, first) * bands.weight[entry], math.ulp(0))
        return Masses(bands.row[entry], segments.spread_out(runs.which, first), mass)

    def after(self, earned: Floats, reward: Floats, t: int) -> Floats:
        if self.unit:
            return earned + reward
        ends = zip(earned, (-1, 1), strict=True)
        return np.array([added(end, self.paid(reward, t, way), way) for end, way in ends])

    def done(self, runs: RunList) -> Mask:
        return self.finished[runs.state] | self.at_rest(runs.state, runs.step, *runs.earned)

    def returns(self, earned: Floats, state: Ints, t: int) -> Floats:
        ends = [self.total(end, state, t, way) for end, way in zip(earned, (-1, 1), strict=True)]
        return np.where(self.at_rest(state, t, *earned), earned, ends)

    def paid(self, reward: Floats, t: int, way: int) -> Floats:
        """gamma^t reward, rounded up (`way` 1) or down (-1). An exact product is left alone."""
        if t == 0 or self.gamma == 1:
            return reward
        error = 0.0 if math.frexp(self.gamma)[0] == 0.5 else (t + 2) * EPS
        product = discounted_outward(reward, self.gamma**t, way)
        return padded("augmented: rounding of a product", product, way, error)

    def total(self, earned: Floats, state: Ints, t: int, way: int) -> Floats:
        """The greatest (`way` 1) or least (-1) return of a run that has earned so much by t."""
        if t == self.horizon:
            return added(earned, self.paid(self.final[state], t, way), way)
        rest = allowance("augmented: what can still be earned", self.rest(t, way)[state])
        # The rest pays for its own terms. Each of its additions may also round what came before.
        slack = np.where(self.finished[state], 0.0, 2 * self.sum_error * np.abs(earned))
        return earned + rest + way * slack

    def rest(self, t: int, way: int) -> Floats:
        """By state, the most (`way` 1) or least (-1) that is earned from step t on."""
        if t == self.horizon:
            return self.paid(self.final, t, way)
        listed = self._rests[way]
        return self.paid(way * listed[min(t, len(listed) - 1)], t, way)

    @cached_property
    def finished(self) -> Mask:
        """The states from which nothing more can be earned, whatever the step."""
        paying = self.final != 0
        for first, reward, _ in self._possible.values():
            paying[:-1] |= segments.maxima(reward != 0, first)
        return ~graph.leading_to(self._edges, paying)

    def at_rest(self, state: Ints, t: int, low: Floats, high: Floats) -> Mask:
        """Which runs, having earned from `low` to `high`, wait for ever and so earn no more."""
        if (sets := self.resting) is None or t < sets.since:
            return np.zeros(len(state), dtype=bool)
        first, last = sets.stretch(low), sets.stretch(high)
        found: Mask = sets.idle[first, state] & sets.idle[last, state] & (last - first <= 1)
        return found

    @cached_property
    def resting(self) -> "IdleSets | None":
        """None where a horizon or a discount ends a wait anyway."""
        endless = self.gamma == 1 and math.isinf(self.horizon)
        return _idle_sets(self) if endless else None

    @property
    def can_finish(self) -> bool:
        """Whether every state that a run can reach has a way to a finished one."""
        return bool(graph.leading_to(self._edges, self.finished)[self._reached].all())

    @property
    def can_stop(self) -> bool:
        """Whether any run can come to a finished state, or to rest."""
        resting = self.resting is not None and self.resting.ever_idle[self._reached].any()
        return bool(resting or self.finished[self._reached].any())

    @cached_property
    def _reached(self) -> Mask:
        return graph.reachable_from(self._edges, np.append(self.mdp.start > 0, False))

    @cached_property
    def _edges(self) -> sparse.csr_array:
        source = np.concatenate([segments.owners(each[0]) for each in self._possible.values()])
        target = np.concatenate([after for _, _, after in self._possible.values()])
        return graph.of_edges(source, target, self.end + 1)

    def following(self, states: Ints, t: int) -> Ints:
        """The unfinished states that can follow these, whatever has been earned."""
        first, _, after = self._possible[self.mdp.at(t)]
        reached = np.zeros(self.end + 1, dtype=bool)
        reached[after[segments.select(states, first)[0]]] = True
        return np.flatnonzero(reached & ~self.finished)

    @cached_property
    def root_mean_square(self) -> float:
        """A bound on that of what is still to be earned, from any state that a run can reach.

        If, whatever the policy does, half of the runs finish within n steps, then the steps of a
        run are at most n times a geometric count, whose mean square is 6. The factor 3, in place
        of the root of that, covers rounding. It is inf if no such n is found.
        """
        going = (self._reached & ~self.finished).astype(float)
        size = sum(STEP_COST + len(phase.reward) for phase in self.phases)
        for n in range(1, int(_SWEEP_WORK / size) + 1):
            each = [
                segments.sums(phase.probability * going[phase.successor], phase.first_outcome)
                for phase in self.phases
            ]
            most = segments.maxima(np.max(each, axis=0) * self._used, self.mdp.first_row)
            before, going = going, np.minimum(going, np.append(most, 0.0))
            if going.max() <= 0.5:
                steps = allowance("augmented: the runs that last longer", 3, unpaid=1) * n
                return self.largest_reward * (steps + 1)
            if (going == before).all():
                break
        return math.inf

    @cached_property
    def _used(self) -> Mask:
        """The rows of the actions that a state is given, or all of its rows if it has gaps."""
        bands = self.policy.bands
        opening = np.searchsorted(bands.key.real, np.arange(len(bands.stage_key)))
        gaps = np.diff(bands.first_stage) == 0
        gaps[bands.stage_key.real[bands.least[opening] > -np.inf].astype(np.intp)] = True
        used: Mask = gaps[self.mdp.row_state]
        used[bands.row] = True
        return used

    @cached_property
    def _possible(self) -> dict[MDP, tuple[Ints, Floats, Ints]]:
        """Each state's outcomes under any of those."""
        mdp, rows = self.mdp, np.flatnonzero(self._used)
        by_state = segments.boundaries(np.bincount(mdp.row_state[rows]))
        found = {}
        for phase in self.phases:
            outcome, by_row = segments.select(rows, phase.first_outcome)
            found[phase] = by_row[by_state], phase.reward[outcome], phase.successor[outcome]
        return found

    @cached_property
    def _rests(self) -> dict[int, list[Floats]]:
        """For `way` times the rewards, discounted to each step. The last serves all later steps."""
        if self.horizon > min(_LISTED_STEPS, _LISTED / self.end):
            return {way: [self._lasting(way)] for way in (-1, 1)}
        found = {way: [self._padded(self.final, way)] for way in (-1, 1)}
        for t in reversed(range(int(self.horizon))):
            for way, later in found.items():
                later.append(self._back(self.mdp.at(t), later[-1], way))
        return {way: later[::-1] for way, later in found.items()}

    def _padded(self, reward: Floats, way: int) -> Floats:
        return outward(way * reward, 1, 2 * self.sum_error)

    def _back(self, phase: MDP, later: Floats, way: int) -> Floats:
        first, reward, after = self._possible[phase]
        best = segments.maxima(self._padded(reward, way) + self.gamma * later[after], first)
        return np.append(best, 0.0)

    def _lasting(self, way: int) -> Floats:
        """A bound that holds at every step. It begins crudely, and each sweep keeps it true."""
        going, last = 0.0, float(self._padded(self.final, way).max())
        for _, reward, after in self._possible.values():
            padded, ends = self._padded(reward, way), self.finished[after]
            going = max(going, float(padded[~ends].max(initial=0)))
            last = max(last, float(padded[ends].max(initial=0)))
        length = discounted_steps(self.gamma, self.horizon)
        crude = (going * length if going else 0.0) + last
        bound = np.where(self.finished, 0.0, crude)
        stopped = -np.inf if math.isinf(self.horizon) else self._padded(self.final, way)
        size = sum(len(reward) for _, reward, _ in self._possible.values())
        for _ in range(int(min(_SWEEPS, _SWEEP_WORK / size))):
            swept = np.maximum.reduce([self._back(phase, bound, way) for phase in self.phases])
            before, bound = bound, np.minimum(bound, np.maximum(swept, stopped))
            if (bound == before).all():
                break
        return bound


def added(first: Floats, second: Floats, way: int) -> Floats:
    """The sum, rounded up (`way` 1) or down (-1).

    A decimal such as 1.1 is only near its float, so a sum with one also holds that of the decimals.
    """
    total = way * sum_up(way * first, way * second)
    blurred = (first != 0) & (second != 0) & (_long(first) | _long(second))
    blur = 2 * EPS * (np.abs(first) + np.abs(second)) * blurred
    return total + way * allowance("augmented: a sum of decimals", blur)


def _long(amounts: Floats) -> Mask:
    """Those that use the last bits of a float, as a decimal that was rounded does."""
    return np.asarray(amounts.view(np.int64) & _LAST_BITS != 0)


@dataclass(frozen=True, eq=False)
class IdleSets:
    """Where a policy waits for ever: at some returns so far, though at others it goes on earning.

    The policy's last thresholds cut the return so far into stretches.
    """

    since: int  # the step from which neither the model nor the policy changes
    cuts: Floats  # where each stretch begins
    idle: Mask  # by stretch and state, with the end of the run last: whether no more is earned
    stuck: Mask  # the same: whether earning goes on for as long as the return stays in its stretch

    @cached_property
    def ever_idle(self) -> Mask:
        return np.asarray(self.idle.any(axis=0))

    def stretch(self, earned: Floats) -> Ints:
        return np.searchsorted(self.cuts, earned, "right") - 1

    def runaway(self, state: Ints, earned: Floats, drift: float) -> Mask:
        """The runs that cannot stop in their stretch, and meet no other if they drift on."""
        stretch = self.stretch(earned)
        found: Mask = self.stuck[stretch, state]
        return found & (stretch == (len(self.cuts) - 1 if drift > 0 else 0))


def _idle_sets(chain: AugmentedChain) -> IdleSets | None:
    """Until something is paid, the return so far stays in its stretch."""
    since = max([int(chain.policy.step.max(initial=0)), *(step for step, _ in chain.mdp.later)])
    bands, size = chain.policy.bands, chain.end + 1
    lasting = np.isin(bands.key.real, bands.first_stage - 1)
    cuts = np.unique(np.append(bands.least[lasting], -np.inf))
    if len(cuts) * len(chain.mdp.at(since).reward) > _MOST_WAITS:
        return None
    stretch, state = np.divmod(np.arange(len(cuts) * size), size)
    band = bands.find(state, since, cuts[stretch])
    moves = chain.moves(band[band >= 0], since)
    source = segments.spread_out(np.flatnonzero(band >= 0), moves.first)
    paying = (band < 0) & (state < chain.end)  # Where the policy is silent, it may do anything.
    paying[source[moves.reward != 0]] = True
    edges = graph.of_edges(source, stretch[source] * size + moves.after, len(band))
    idle = ~graph.leading_to(edges, paying)
    stuck = ~graph.leading_to(edges, idle | (band < 0))
    return IdleSets(since, cuts, idle.reshape(-1, size), stuck.reshape(-1, size))
