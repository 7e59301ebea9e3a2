"""How a run in continuous time is followed: for how long, through which states, and in how many
pieces. Each saving is paid for, as a shift of the return or as runs that are left unfinished."""

import math
from dataclasses import dataclass

import numpy as np

from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.law import held
from returnci.law.flow import Flow
from returnci.law.motion import Timeline
from returnci.law.timed import TimedTransform
from returnci.law.transform import Accuracy
from returnci.model import rate_moments
from returnci.model.rates import RateChain
from returnci.numerics import graph
from returnci.numerics.segments import EPS, Floats, Mask
from returnci.numerics.work import OverBudget, Work

# Speed and width only. Pieces are dear, so the shift may be this much larger than was asked; and
# the states and the chance below which no state is left out.
_LENIENCE, _FEW_STATES, _LEAST_LOST = 6, 40, 1e-10
_TOO_DEAR = "following a run of this chain is past the work budget. Raise `budget`."


@dataclass(frozen=True, eq=False)
class Course:
    transform: TimedTransform  # of the return itself; the sign can be replaced
    time: float
    shift: float
    unfinished: float
    trapped: Range  # the chance of the runs that are left out since they never end

    def suits(self, accuracy: Accuracy) -> bool:
        """Whether it is about as close as this, and not far dearer than it need be."""
        allowed = _LENIENCE * accuracy.shift
        dear = len(self.transform.timeline.edges) > held.FREQUENCIES
        near = (dear and self.shift > 0) * allowed / 4 <= self.shift <= 2 * allowed
        return near and self.unfinished <= 4 * accuracy.mass


def _carry(flow: Flow, timeline: Timeline, work: Work, unpaid: bool = False) -> None:
    """With no rewards, so that the columns bound the chances of the states."""
    if sum(timeline.cost[:2]) > work.left:
        raise OverBudget(_TOO_DEAR)
    for batch in timeline.batches(flow):
        flow.through(batch, batch.motion.regime.paid[batch.motion.jumps] == 0 if unpaid else 1.0)
    if len(flow) == 0 or flow.slack > 1:
        raise OverBudget("runs take too many jumps to be followed in floating point.")


def reached(chain: RateChain, kept: Mask, time: float, work: Work, unpaid: bool = False) -> Flow:
    """The chances of the kept states at a time, for the runs that have been in no other.

    If `unpaid`, it leaves out the runs that have made a jump that pays.
    """
    flow = Flow(chain.start[kept], 2, True, work)
    if time > 0:
        _carry(flow, Timeline.until(time, chain.regimes, kept), work, unpaid)
    return flow


def chance(flow: Flow, counted: Floats | Mask | float) -> Range:
    sums, scales = flow.total(counted)
    slack = 2 * flow.slack + 4 * EPS * (1 + abs(scales[0]))
    return Range(sums[1] * math.exp(scales[0] - slack), sums[0] * math.exp(scales[0] + slack))


def plan(
    chain: RateChain, decay: float, horizon: float, trapped: Mask, accuracy: Accuracy, work: Work
) -> Course:
    """The `trapped` states must have no jumps and no income in the last regime."""
    mass, allowed = max(accuracy.mass, 1e-240) / 4, max(_LENIENCE * accuracy.shift, 1e-200)
    time, rest, unfinished = _faded(chain, decay, horizon, allowed / 10, mass)
    lost, size = Range(0.0, 0.0), chain.size
    if math.isinf(time) or decay or size > _FEW_STATES:
        time, running, lost = _ended(chain, time, trapped, mass, work)
        unfinished += allowance("following: the runs that are cut short", running)
    if math.isinf(time):
        raise OverBudget("a reward has no finite mean, so late ones still count. Set a horizon.")
    kept, spans = np.ones(size, dtype=bool), list(chain.spans(time))
    cost = sum(
        (e.exit.max() * (stop - e.begin) + 20) * (1e4 + 3 * len(e.rate)) for e, stop in spans
    )
    if size > _FEW_STATES and mass > _LEAST_LOST and cost < work.left / 20:
        entries = rate_moments.entries(chain, time)
        order = np.argsort(entries)
        kept[order[np.cumsum(entries[order]) < mass / 2]] = False
        if not kept.all():
            left = 1 - chance(reached(chain, kept, time, work), 1.0).low + EPS
            unfinished += allowance("following: the states that are left out", left)
    drawn = chain.rewards.law >= 0
    draws = time * max(e.by_state(e.rate * drawn[e.paid]).max() for e, _ in spans)
    unfinished += allowance("following: the draws that are left out", mass / 8 * (draws > 0))
    tiny = max(mass / 8 / (1 + draws), 1e-260)
    timeline = Timeline.until(time, chain.regimes, kept, held.EDGES / decay if decay else ())
    last = math.exp(-decay * time) * chain.final * (time == horizon)
    whole = TimedTransform(chain, timeline, decay, np.zeros(size), last, ~trapped, tiny)
    if whole.cost(4) > work.left:
        raise OverBudget(_TOO_DEAR)
    if decay:
        whole, change = held.in_pieces(whole, allowed, mass, work)
        if math.isinf(change):
            raise OverBudget(_TOO_DEAR)
        rounding = 1e3 * EPS * float(np.abs([last, whole.potential]).max()) + 1e-200
        rest += allowance("following: rounding of the final reward and the potential", rounding)
        rest += allowance("following: the held discount", change)
        unfinished += allowance("following: the risk of the held discount", mass)
    return Course(whole, time, rest, unfinished, lost)


def _faded(
    chain: RateChain, decay: float, horizon: float, allowed: float, mass: float
) -> tuple[float, float, float]:
    """A time after which the discount leaves little, a bound on that, and the risk of the bound."""
    if decay == 0:
        return horizon, 0.0, 0.0
    rewards, (low, high) = chain.rewards, chain.rewards.ends
    with np.errstate(invalid="ignore"):
        sizes = np.fmin.reduce([rewards.std, rewards.mean - low, high - rewards.mean])
    sizes = np.abs(rewards.mean) + 2 * sizes  # at least the mean size of each reward
    jumps = max(each.by_state(each.rate * sizes[each.paid]).max() for each in chain.regimes)
    income = max(np.abs(each.income).max() for each in chain.regimes)
    # By Markov's inequality for the jumps. The factor 2 covers all rounding.
    size = 2 * ((income + jumps / mass) / decay + np.abs(chain.final).max())
    time = math.log(max(size / allowed, 2)) / decay
    if time >= horizon:
        return horizon, 0.0, 0.0
    return time, allowance("following: the rest of a cut horizon", allowed), mass * (jumps > 0)


def _ended(
    chain: RateChain, most: float, trapped: Mask, mass: float, work: Work
) -> tuple[float, float, Range]:
    """A time by which nearly all runs end, the chance that one has not, and that of a trap."""
    last, every = chain.last, np.ones(chain.size, dtype=bool)
    # A run that earns nothing more is still going while it may yet be trapped.
    going = graph.leading_to(last.edges, last.pays | (chain.final != 0) | trapped) & ~trapped
    if last.begin < most and graph.leading_to(last.edges, ~going).all():
        flow, time = reached(chain, every, last.begin, work), last.begin
        growth = 1 if chain.size <= _FEW_STATES else 0.5
        length = max(time / 16, 16 / float(last.exit.max()) if last.exit.any() else 0)
        while time + length < most:
            _carry(flow, Timeline([last], every, np.array([time, time + length])), work)
            time, length = time + length, max(length, (time - last.begin) * growth)
            if (running := chance(flow, going).high) <= mass:
                lost = chance(flow, trapped) if trapped.any() else Range(0.0, 0.0)
                return time, running, Range(lost.low, lost.high + running * trapped.any())
    return most, 0.0, Range(0.0, 0.0)
