"""The law of a chain's return on a grid, for laws that are too lumpy or heavy-tailed to invert.

U_t(s, y) is the chance that the rewards from step t on, discounted to step 0, exceed y units. Each
discounted reward is rounded to one of its two neighbours on the grid, at random and with no bias.
So the errors mostly cancel, where rounding one way would add them up, and Chernoff's bound on their
sum is paid for. Two tables bound U from above and from below. They differ only in what they assume
outside a window of y and after the last step, so a poor window costs width and never validity.
`Binning` lays the grids out, which affects only width and time.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.core import progress
from returnci.core.allowances import allowance
from returnci.law.backward import CellTable
from returnci.law.chainlaw import ChainLaw
from returnci.law.envelope import Envelope
from returnci.law.support import discounted_outward
from returnci.law.tail import Aim, Found
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.rounding import UNDERFLOW, dot_error
from returnci.numerics.segments import EPS, Floats, Ints, Mask
from returnci.numerics.work import STEP_COST, Work

FARTHEST = 2.0**50  # Validity: no window reaches half as far, so a larger reward leaves it too.
_FADED = 1e-200  # Validity: a discount that underflows, times 1e100 over 1e6 steps, is less.
# Speed, memory and width only.
_TILTS = np.array([0.4, 0.65, 1, 1.5, 2.5, 4])  # multiples of the likeliest tilt
_MOST_STEPS, _MOST_CELLS, _FEWEST_CELLS = 50_000, 1 << 24, 2_000
_CELL_COST, _STEP_COST = 8, 3 * STEP_COST
_MARGIN = 0.5  # of the bulk, on each side of the first window
_SETTLED = 1e-16  # Runs are followed until no more than this share is open.


@dataclass(frozen=True, eq=False)
class Bins:
    """For sign times the return. Validity needs only `later`, and a unit that is a power of 2."""

    sign: int
    unit: float
    left: int  # the window, in units
    cells: int
    steps: int
    later: tuple[Floats, Floats]  # by state, bounds on what follows, discounted to step 0
    centre: float  # taken out of every reward, so that the commonest needs no rounding
    drift: float  # The window moves by about this much of each discounted reward.
    risk: float  # the chance, on each side, that the rounding errors add up to more than is paid
    tilt: float  # about the best for Chernoff's bound on them

    @property
    def window(self) -> tuple[int, int]:
        return self.left, self.left + self.cells - 1


def envelopes(law: ChainLaw, bins: Bins) -> tuple[dict[int, Envelope], Floats]:
    """Both tails, and the distance between the two tables over the window."""
    schedule, gamma = law.schedule, law.gamma
    discounts = gamma ** np.arange(bins.steps, dtype=float)
    moves = np.rint(discounts * (bins.drift / bins.unit))
    # Late in the run little can still be earned, so the window starts small and grows.
    least, most = (end[:, None] for end in bins.later)
    ends = np.clip([least.min() / bins.unit - 2, most.max() / bins.unit + 1], *bins.window)
    y = np.arange(math.floor(ends[0]), math.ceil(ends[1]) + 1)
    # The lower table counts what follows in whole units, so that exceeding y is reaching y + 1.
    table = np.stack([(y + 1) * bins.unit <= least, y * bins.unit < most], 1).astype(float)
    first, last = int(y[0]), int(y[-1])
    tilts = bins.tilt * np.append(-_TILTS, _TILTS)
    growth, rounded = np.ones((schedule.size, len(tilts))), False
    with np.errstate(over="ignore", invalid="ignore"):
        for back in progress.counted("grid", bins.steps):
            t = bins.steps - 1 - back
            step = schedule.term(t, law.horizon).step
            earned, code = bins.sign * step.distinct[0] - bins.centre, step.distinct[1]
            scaled = earned * (discounts[t] / bins.unit)
            whole = np.floor(scaled)
            part = scaled - whole
            paid = np.clip(whole - moves[t], -FARTHEST, FARTHEST).astype(np.int64)[code]
            arrived = step.arrive.pull(table.reshape(schedule.size, -1)).reshape(len(code), 2, -1)
            before, (lowest, highest) = first, bins.window
            first = min(max(first + int(paid.min()), lowest), highest)
            last = min(max(last + int(paid.max()) + 1, lowest), highest)
            if t == 0:
                first, last = lowest, highest
            both = _shifted(arrived, first - before - paid - 1, last - first + 2)
            if part.any():
                rounded, up = True, part[code, None, None]
                table = up * both[:, :, :-1]
                table += (1 - up) * both[:, :, 1:]
            else:
                table = both[:, :, 1:]
            table = step.leave.pull(table.reshape(len(code), -1))
            error = _rounding_transform(part[:, None], tilts)[code]
            growth = step.leave.pull(error * step.arrive.pull(growth))
        growth = schedule.start @ growth
    low, high = (schedule.start @ table.reshape(schedule.size, -1)).reshape(2, -1)
    y = np.arange(first, last + 1)

    terms = max(chain.step.terms for chain in schedule.distinct)
    each = dot_error(terms + 4) + dot_error(schedule.size)
    relative = allowance("grid: rounding of the chances", 2 * (bins.steps + 1) * each)
    risk, (below, above) = 0.0, (0.0, 0.0)
    if rounded:
        logs = np.log(np.where(growth < np.inf, growth, np.inf)) - math.log(bins.risk)
        logs += relative + 8 * EPS * bins.steps * (1 + np.abs(tilts))
        risk = allowance("grid: the risk of larger errors", bins.risk)
        reach = allowance(
            "grid: the sum of the errors", (1 + 1e-9) * logs / np.abs(tilts), 0 * tilts
        )
        below, above = np.minimum(reach.reshape(2, -1).min(axis=1), bins.steps) * bins.unit
    length = discounted_steps(gamma, bins.steps)
    x = (y + moves.sum()) * bins.unit + bins.centre * length
    rewards = bins.sign * np.array([schedule.rewards.low, schedule.rewards.high])
    sizes = (np.abs(rewards - bins.centre).max() + abs(bins.centre)) * length + np.abs(x).max()
    sizes += bins.steps * bins.unit
    slack = allowance("grid: rounding of the points", 2 * STEPS_ERROR * sizes + _FADED)
    distance = high - low
    risk += allowance("grid: underflow of the chances", UNDERFLOW)
    high, low = high * (1 + relative) + risk, low * (1 - relative) - risk
    # The grid's return is the true one plus the errors, which lie between -below and above.
    at_high, at_low = x + below + slack, x + bins.unit - above - slack
    own = Envelope.of(at_high, high, at_low, low)
    return {bins.sign: own, -bins.sign: own.mirrored()}, distance


def _rounding_transform(part: Floats, tilts: Floats) -> Floats:
    """E exp(tilt * error), for a reward that lies this part of a unit above the grid."""
    return np.exp(-part * tilts) * (1 - part + part * np.exp(tilts))


def _shifted(table: Floats, begin: Ints, count: int) -> Floats:
    """So many cells of each row, from its place in `begin` on.

    Index 0 of the middle axis is the lower bound. Outside the window, each uses that U falls.
    """
    rows = table.reshape(2 * len(table), -1)
    below, above = rows[:, 0].copy(), rows[:, -1].copy()
    below[1::2], above[0::2] = 1.0, 0.0
    both = CellTable(rows, np.zeros(len(rows)), below, above)
    found = both.shifted(np.arange(len(rows)), begin.repeat(2).astype(float), count).values(count)
    return found.reshape(len(table), 2, count)


def _later(law: ChainLaw, sign: int, steps: int) -> tuple[Floats, Floats]:
    """By state, bounds on what is earned after so many steps, discounted to step 0."""
    schedule = law.schedule
    if math.isinf(law.horizon):
        assert steps >= schedule.begins[-1]
        least, most = law.last_range
    else:
        left = discounted_steps(law.gamma, schedule.steps(law.horizon) - steps)
        length = np.where(schedule.finished, 0.0, left)
        least, most = schedule.rewards.low * length, schedule.rewards.high * length
    if sign < 0:
        least, most = -most, -least
    least, most = allowance("grid: the later steps", (least, most), np.zeros((2, schedule.size)))
    fade, error = law.gamma**steps, STEPS_ERROR + 4 * EPS
    low, high = (
        discounted_outward(end * (1 + way * np.sign(end) * error), fade, way)
        for way, end in ((-1, least), (1, most))
    )
    return low, high


@dataclass(frozen=True, eq=False)
class _Survey:
    open: Floats  # after each step, the chance that a run's return is not yet settled
    rewards: Floats  # the distinct ones
    visits: Floats  # the mean number of steps that earn each


class Binning:
    blind = False

    def __init__(self, law: ChainLaw, tolerance: float, operations: float) -> None:
        self._law, self._share, self._operations = law, min(tolerance, 0.03), operations
        self._margin, self._spread = _MARGIN, law.schedule.rewards.high - law.schedule.rewards.low
        self._step = max((c.step for c in law.schedule.distinct), key=lambda step: step.cost)
        self._last: tuple[Bins, bool] | None = None  # and whether its window was too small

    def price(self, sign: int, aim: Aim) -> float:
        planned = self._plan(sign, aim)
        return math.inf if planned is None else self._price(planned)

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        if (bins := self._plan(sign, aim)) is None:
            return None
        work.spend(self._price(bins))
        law = self._law
        found, distance = envelopes(law, bins)
        x = found[sign].quantile(aim.level)
        offset = (bins.centre + bins.drift) * discounted_steps(law.gamma, bins.steps)
        place = (x.high if math.isfinite(x.high) else aim.x) - offset
        cell = int(np.clip(place / bins.unit - bins.left, 0, bins.cells - 1))
        leaked = distance[cell] > 4 * bins.risk
        self._margin *= 2.5 if leaked else 1
        self._last = bins, bool(leaked)
        return found

    def _price(self, bins: Bins) -> float:
        law, back = self._law, np.arange(bins.steps)[::-1]
        growth = self._spread * law.gamma**back / bins.unit + 1
        rest = min(float(bins.later[1].max() - bins.later[0].min()) / bins.unit, bins.cells)
        cells = np.minimum(rest + np.cumsum(growth), bins.cells)
        return self._cost(bins.steps, float(cells.mean()))

    def _cost(self, steps: int, cells: float) -> float:
        step = self._step
        return steps * (_STEP_COST + 2 * cells * (step.cost + _CELL_COST * len(step.reward)))

    @cached_property
    def _open(self) -> Mask:
        """The states in which a run's return is not yet settled, once the last phase has begun."""
        law, going = self._law, ~self._law.schedule.finished
        return going & np.not_equal(*law.last_range) if math.isinf(law.horizon) else going

    @cached_property
    def _survey(self) -> _Survey:
        law, schedule = self._law, self._law.schedule
        most = min(_MOST_STEPS, self._operations / self._cost(1, _FEWEST_CELLS))
        most = min(most, schedule.steps(law.horizon))
        if law.gamma < 1:
            most = min(most, fading_steps(law.gamma, 1e-6))
        going, last = (~schedule.finished).astype(float), self._open.astype(float)
        visits = {chain.step: np.zeros(len(chain.step.reward)) for chain in schedule.distinct}
        mass, chances = schedule.start, [1.0]
        while len(chances) <= most and chances[-1] > _SETTLED:
            step = schedule.term(len(chances) - 1, law.horizon).step
            mass = step.leave.push(mass)
            visits[step] += mass
            mass = step.arrive.push(mass)
            chances.append(float(mass @ (going if len(chances) < schedule.begins[-1] else last)))
        rewards, code = np.unique(np.concatenate([s.reward for s in visits]), return_inverse=True)
        totals = np.bincount(code, np.concatenate(list(visits.values())))
        return _Survey(np.array(chances), rewards, totals.astype(float))

    def _plan(self, sign: int, aim: Aim) -> Bins | None:
        bulk = aim.bulk
        if bulk is None or not (0 < bulk.high - bulk.low < math.inf and aim.resolution > 0):
            return None
        if self._cost(1, _FEWEST_CELLS) > self._operations / 4:
            return None
        span = bulk.high - bulk.low
        risk = max(min(self._share, aim.precision / 4) * aim.level / 20, 1e-240)
        resolution = max(aim.resolution, span * 1e-6)
        bins = self._laid_out(sign, aim, resolution, risk)
        if bins is None or self._last is None:
            return bins
        # A round must tell more than the last: a window that was too small has grown since.
        last, leaked = self._last
        same = last.unit <= bins.unit <= 64 * last.unit and last.sign == sign
        if same and not leaked and 0.3 < bins.cells * bins.unit / (last.cells * last.unit) < 1.2:
            finer = resolution * (last.unit / bins.unit) / 2
            bins = self._laid_out(sign, aim, finer, min(risk, last.risk) / 10)
        return bins

    def _laid_out(self, sign: int, aim: Aim, resolution: float, risk: float) -> Bins | None:
        law, bulk = self._law, aim.bulk
        assert bulk is not None
        steps, spread = law.schedule.steps(law.horizon), self._spread
        if law.gamma < 1 and spread > 0:
            steps = min(steps, fading_steps(law.gamma, resolution / 8, spread / (1 - law.gamma)))
        if steps > _MOST_STEPS and self._open.all():  # A survey could not shorten the run.
            return None
        survey, span = self._survey, bulk.high - bulk.low
        rewards = sign * survey.rewards
        if survey.open[-1] <= max(risk, _SETTLED):
            steps = min(steps, int(np.argmax(survey.open <= max(risk, _SETTLED))))
        if math.isinf(law.horizon):
            steps = max(steps, law.schedule.begins[-1])
        if not 0 < steps <= _MOST_STEPS or risk < 1e-245:
            return None
        steps, shares = int(steps), survey.visits / survey.visits.sum()
        length, centre, drift = discounted_steps(law.gamma, steps), 0.0, 0.0
        if survey.open[min(steps, len(survey.open) - 1)] > 0.5:  # Most runs go on to the last step.
            centre = float(rewards[shares.argmax()])
            usual = np.abs(rewards - centre) <= span
            drift = float(shares[usual] @ (rewards[usual] - centre))
        # Bernstein's guess at the sum of the rounding errors, in units.
        rounded = max(steps, survey.visits.sum()) * float(shares[rewards != centre].sum())
        variance, log = max(rounded / 6, 1e-3), -math.log(risk)
        tilt = min(math.sqrt(2 * log / variance), 4.0)
        reach = min(log / tilt + variance * tilt / 2, steps)
        unit = 2.0 ** math.floor(math.log2(1.3 * resolution / (1 + 2 * reach)))
        unit = max(unit, law.unit or 0.0)
        one_way = centre == drift == 0 and (rewards.min() >= 0 or rewards.max() <= 0)
        margin = (0.05 if one_way else self._margin) * span + (2 * reach + 2) * unit
        offset = (centre + drift) * length
        low, high = min(bulk.low - offset, 0) - margin, max(bulk.high - offset, 0) + margin
        too_far = (high - low + abs(drift) * length) / unit > FARTHEST / 2
        if too_far or unit < 1e-200 or len(self._step.reward) * (high - low) > _MOST_CELLS * unit:
            return None
        left, cells = math.floor(low / unit), math.ceil((high - low) / unit) + 2
        later = _later(law, sign, steps)
        return Bins(sign, unit, left, cells, steps, later, centre, drift, risk, tilt)
