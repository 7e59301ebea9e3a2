"""Where a policy waits for ever: at some returns so far, though at others it goes on earning."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from returnci.model.tracking import TrackingPolicy
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Ints, Mask

_MOST = 5e6  # Speed and memory only: outcomes times stretches, past which no wait is looked for.


@dataclass(frozen=True, eq=False)
class Resting:
    """The policy's last thresholds cut the return so far into stretches."""

    since: int  # the step from which neither the model nor the policy changes
    cuts: Floats  # where each stretch begins
    idle: Mask  # by stretch and state, with the end of the run last: whether no more is earned
    stuck: Mask  # the same: whether earning goes on for as long as the return stays in its stretch

    def holds(self, state: Ints, t: int, low: Floats, high: Floats) -> Mask:
        """Which runs, having earned from `low` to `high`, earn no more."""
        if t < self.since:
            return np.zeros(len(state), dtype=bool)
        first, last = (np.searchsorted(self.cuts, end, "right") - 1 for end in (low, high))
        found: Mask = self.idle[first, state] & self.idle[last, state] & (last - first <= 1)
        return found

    def runaway(self, state: Ints, earned: Floats, drift: float) -> Mask:
        """The runs that cannot stop in their stretch, and meet no other if they drift on."""
        stretch = np.searchsorted(self.cuts, earned, "right") - 1
        found: Mask = self.stuck[stretch, state]
        return found & (stretch == (len(self.cuts) - 1 if drift > 0 else 0))


def resting_of(policy: TrackingPolicy) -> Resting | None:
    """Until something is paid, the return so far stays in its stretch."""
    since = max([int(policy.step.max(initial=0)), *(step for step, _ in policy.mdp.later)])
    bands, model, size = policy.bands, policy.mdp.at(since), len(policy.mdp.states) + 1
    lasting = np.isin(bands.key.real, bands.first_stage - 1)
    cuts = np.unique(np.append(bands.least[lasting], -np.inf))
    if len(cuts) * len(model.reward) > _MOST:
        return None
    stretch, state = np.divmod(np.arange(len(cuts) * size), size)
    band = bands.find(state, since, cuts[stretch])
    acting = np.flatnonzero(band >= 0)
    entry, by_band = segments.select(band[acting], bands.first)
    outcome, by_entry = segments.select(bands.row[entry], model.first_outcome)
    source = segments.spread_out(acting, by_entry[by_band])
    paying = (band < 0) & (state < size - 1)  # Where the policy is silent, it may do anything.
    paying[source[model.reward[outcome] != 0]] = True
    edges = np.ones(len(source)), (source, stretch[source] * size + model.successor[outcome])
    moves = sparse.csr_array(edges, (len(band),) * 2)
    idle = ~graph.leading_to(moves, paying)
    stuck = ~graph.leading_to(moves, idle | (band < 0))
    return Resting(since, cuts, idle.reshape(-1, size), stuck.reshape(-1, size))
