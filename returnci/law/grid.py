"""The engine that lays out the grids of law/binning.py. Only `_later` matters to validity."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnci.law import binning
from returnci.law.chainlaw import ChainLaw
from returnci.law.engine import Aim, Found
from returnci.numerics.discount import STEPS_ERROR, discounted_steps, fading_steps
from returnci.numerics.rounding import outward
from returnci.numerics.segments import EPS, Floats
from returnci.numerics.work import STEP_COST, Work

# Speed, memory and width only.
_MOST_STEPS, _MOST_CELLS, _FEWEST_CELLS = 50_000, 1 << 24, 2_000
_CELL_COST, _STEP_COST = 8, 3 * STEP_COST
_MARGIN = 0.5  # of the bulk, on each side of the first window
_SETTLED = 1e-16  # Runs are followed until no more than this share is open.
_FAINTEST = 1e-290  # Validity: a discount or a product that may underflow is rounded outward.


@dataclass(frozen=True, eq=False)
class _Survey:
    open: Floats  # after each step, the chance that a run's return is not yet settled
    visits: Floats  # the mean number of steps that earn each distinct reward


class Grid:
    blind = False

    def __init__(self, law: ChainLaw, tolerance: float, operations: float) -> None:
        self._law, self._share, self._operations = law, min(tolerance, 0.03), operations
        self._margin, self._finer = _MARGIN, 1.0
        self._last: tuple[binning.Bins, bool] | None = None  # and whether its window was too small

    def price(self, sign: int, aim: Aim) -> float:
        planned = self._plan(sign, aim)
        return math.inf if planned is None else self._price(planned)

    def refine(self, sign: int, aim: Aim, work: Work) -> Found | None:
        if (bins := self._plan(sign, aim)) is None:
            return None
        work.spend(self._price(bins))
        law = self._law
        found, distance = binning.envelopes(law.chain, law.gamma, bins)
        x = found[sign].quantile(aim.level)
        offset = (bins.centre + bins.drift) * discounted_steps(law.gamma, bins.steps)
        place = (x.high if math.isfinite(x.high) else aim.x) - offset
        cell = int(np.clip(place / bins.unit - bins.left, 0, bins.cells - 1))
        leaked = distance[cell] > 4 * bins.risk
        self._margin *= 2.5 if leaked else 1
        self._last = bins, bool(leaked)
        return found

    def _price(self, bins: binning.Bins) -> float:
        law, back = self._law, np.arange(bins.steps)[::-1]
        growth = np.ptp(law.chain.step.reward) * law.gamma**back / bins.unit + 1
        rest = min(float(bins.later[1].max() - bins.later[0].min()) / bins.unit, bins.cells)
        cells = np.minimum(rest + np.cumsum(growth), bins.cells)
        return self._cost(bins.steps, float(cells.mean()))

    def _cost(self, steps: int, cells: float) -> float:
        step = self._law.chain.step
        return steps * (_STEP_COST + 2 * cells * (step.cost + _CELL_COST * len(step.reward)))

    @cached_property
    def _survey(self) -> _Survey:
        law, chain, step = self._law, self._law.chain, self._law.chain.step
        most = min(law.horizon, _MOST_STEPS, self._operations / self._cost(1, _FEWEST_CELLS))
        if law.gamma < 1:
            most = min(most, fading_steps(law.gamma, 1e-6))
        settled = chain.finished
        if math.isinf(law.horizon):
            settled = settled | (law.least == law.greatest)
        going, mass = (~settled).astype(float), chain.start
        visits, chances = np.zeros(len(step.reward)), [1.0]
        while len(chances) <= most and chances[-1] > _SETTLED:
            mass = step.leave.push(mass)
            visits += mass
            mass = step.arrive.push(mass)
            chances.append(float(mass @ going))
        return _Survey(np.array(chances), np.bincount(step.distinct[1], visits).astype(float))

    def _plan(self, sign: int, aim: Aim) -> binning.Bins | None:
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

    def _laid_out(self, sign: int, aim: Aim, resolution: float, risk: float) -> binning.Bins | None:
        law, survey, bulk = self._law, self._survey, aim.bulk
        assert bulk is not None
        rewards, span = sign * law.chain.step.distinct[0], bulk.high - bulk.low
        steps, spread = law.horizon, float(np.ptp(rewards))
        if law.gamma < 1 and spread > 0:
            steps = min(steps, fading_steps(law.gamma, resolution / 8, spread / (1 - law.gamma)))
        if survey.open[-1] <= max(risk, _SETTLED):
            steps = min(steps, int(np.argmax(survey.open <= max(risk, _SETTLED))))
        if not 0 < steps <= _MOST_STEPS or risk < 1e-245:
            return None
        steps, shares = int(steps), survey.visits / survey.visits.sum()
        length, centre, drift = discounted_steps(law.gamma, steps), 0.0, 0.0
        if survey.open[min(steps, len(survey.open) - 1)] > 0.5:  # Most runs go on to the last step.
            centre = float(rewards[shares.argmax()])
            usual = np.abs(rewards - centre) <= span
            drift = float(shares[usual] @ (rewards[usual] - centre))
        # Bernstein's guess at the sum of the rounding errors, in units.
        count = max(steps, survey.visits.sum()) * float(shares[rewards != centre].sum())
        variance, log = max(count / 6, 1e-3), -math.log(risk)
        tilt = min(math.sqrt(2 * log / variance), 4.0)
        reach = min(log / tilt + variance * tilt / 2, steps)
        unit = 2.0 ** math.floor(math.log2(1.3 * resolution / (1 + 2 * reach)))
        unit = max(unit, law.unit or 0.0)
        one_way = centre == drift == 0 and (rewards.min() >= 0 or rewards.max() <= 0)
        margin = (0.05 if one_way else self._margin) * span + (2 * reach + 2) * unit
        offset = (centre + drift) * length
        low, high = min(bulk.low - offset, 0) - margin, max(bulk.high - offset, 0) + margin
        too_far = (high - low + abs(drift) * length) / unit > binning.FARTHEST / 2
        if (
            too_far
            or unit < 1e-200
            or len(law.chain.step.reward) * (high - low) > _MOST_CELLS * unit
        ):
            return None
        left, cells = math.floor(low / unit), math.ceil((high - low) / unit) + 2
        later = _later(law, sign, steps)
        return binning.Bins(sign, unit, left, cells, steps, later, centre, drift, risk, tilt)


def _later(law: ChainLaw, sign: int, steps: int) -> tuple[Floats, Floats]:
    """By state, bounds on what is earned after so many steps, discounted to step 0."""
    chain = law.chain
    if math.isinf(law.horizon):
        least, most = law.least, law.greatest
    else:
        length = np.where(chain.finished, 0.0, discounted_steps(law.gamma, law.horizon - steps))
        least, most = chain.reward.min() * length, chain.reward.max() * length
    if sign < 0:
        least, most = -most, -least
    fade = law.gamma**steps
    ends = []
    for way, end in ((-1, least), (1, most)):
        with np.errstate(invalid="ignore"):
            faded = outward(end * max(fade, _FAINTEST), way, STEPS_ERROR + 4 * EPS)
        if fade < _FAINTEST:
            faded = way * np.abs(faded)
        ends.append(np.where(np.isinf(end), end, faded))
    return ends[0], ends[1]
