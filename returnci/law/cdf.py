"""Both tails of a return, refined until they answer a question or the budget runs out."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from returnci.core.errors import NotApplicable
from returnci.core.results import Range
from returnci.core.settings import SIGNS, Side
from returnci.law.choice import Selector
from returnci.law.envelope import Atoms, complement
from returnci.law.tail import FLAT, Aim, Tail
from returnci.law.transform import Law
from returnci.numerics.segments import Floats
from returnci.numerics.work import OverBudget, out_of_budget

# Speed and width only: these steer the search, and every envelope that it finds holds.
_MOST_ROUNDS, _OUTLINE_ROUNDS = 60, 6
_PADDING = 1e-11  # A gap this small beside the ends themselves is padding.
LOOSE = 0.3  # A side that was not asked for only sets the scale, and may be this loose.
_FAR = 1e-3  # the share of alpha down to which a tail is followed for its mean
_FIRST_TURNS = 16  # Of many points, each at first gets the work that one of this many would.


@dataclass(frozen=True)
class Quantiles:
    """Each exact quantile lies in its range."""

    lower: Range
    upper: Range
    met: bool  # whether the asked ranges are within the tolerance, or as short as rounding allows


@dataclass(frozen=True)
class Bounded:
    bounds: Range
    met: bool  # whether they are within the tolerance
    starved: bool  # whether they are not, for want of budget


def check_order(*bounds: Range) -> None:
    """The padding for rounding is not a proof. Bounds that cross show that it fell short."""
    if not all(each.low <= each.high for each in bounds):
        raise NotApplicable(
            "rounding has swamped the computation: its bounds contradict each other."
        )


class CdfBounds:
    """`alpha` is the tail probability of most interest. Each tail has its own share of the work.

    A law that is made of many is given `effort` budgets.
    """

    def __init__(
        self,
        law: Law,
        alpha: float,
        tolerance: float,
        budget: float,
        *,
        list_atoms: bool = True,
        effort: float = 1.0,
    ) -> None:
        self.law, self.alpha = law, alpha
        self.noise = 0.0  # A chance p need not be known to better than this times its root.
        self._tolerance, self._budget = tolerance, budget
        self._selector = Selector(law, alpha, tolerance, effort * budget, list_atoms)
        self._tails = self._selector.tails
        self._chernoff: dict[int, float] = {}
        self._effort = self._share = effort  # The last is what the last question was allowed.
        self._answered = False  # whether quantiles were found, so that no atoms are needed

    @property
    def atoms(self) -> Atoms | None:
        """The exact law, if it has few atoms and they were worth listing."""
        if not self._answered:
            self._selector.list_atoms()
        return self._selector.atoms

    @property
    def out_of_work(self) -> bool:
        """Whether refining stopped for want of budget, so that more would help."""
        return self._selector.starved

    @property
    def operations(self) -> float:
        """Those spent on the last question."""
        return self._selector.spent

    def alike(self, law: Law) -> "CdfBounds":
        """Those of a capped law, with the work that the last question was allowed."""
        return CdfBounds(law, self.alpha, FLAT * self._tolerance, self._budget, effort=self._share)

    def adopt(self, other: "CdfBounds") -> None:
        """Start from what is known of the same law, with no need to list its atoms again."""
        for sign, tail in self._tails.items():
            tail.learn(other._tails[sign].envelope)
        self._answered = True

    def shortfall(self, starved: bool) -> str:
        """Why refining stopped, and what would help."""
        if self.atoms is not None:
            return "The law is known exactly, and only rounding leaves this open."
        if starved:
            return out_of_budget(self._budget)
        if self._selector.stalled:
            return "Refining had stopped helping, so a larger `budget` may not help either."
        return "More work would not help: an atom, or rounding, is in the way."

    def chernoff(self, sign: int) -> float:
        """The end on one side, from which all refining starts. May raise OverBudget."""
        if self.law.trap:
            self.law.trap.finite_level(sign, self.alpha, asked=True)
        if (whole := self._selector.whole_law) is not None:
            return sign * whole.chernoff(sign, self.alpha)
        return self._first_end(sign)

    def follow(self, sign: int) -> None:
        """In place of `chernoff`, learn of a far tail by whatever is cheaper than the transform."""
        far = self._tails[sign].envelope.quantile(level := _FAR * self.alpha)
        unknown = self._selector.atoms is None and far.high - far.low > _PADDING * abs(far.low)
        if unknown and self._selector.whole_law is None:
            self._selector.open({sign: level})

    def _first_end(self, sign: int) -> float:
        if sign not in self._chernoff:
            self._chernoff[sign] = sign * self._tails[sign].chernoff(self.alpha)
        return self._chernoff[sign]

    def _begin(self, sign: int) -> Tail:
        if not self._tails[sign].starved:
            with suppress(OverBudget):
                self._first_end(sign)
        return self._tails[sign]

    def quantiles(self, side: Side) -> Quantiles:
        """Refine until the asked ranges add up to at most `tolerance` times the exact width.

        With one side, that is the width up to the same quantile on the other side.
        """
        asked, tolerance = SIGNS[side], self._tolerance
        levels = self._levels(asked)
        selector, active, begun = self._selector, {-1, 1}, False
        selector.restart()
        selector.glance()
        self._answered = True
        for _ in range(_MOST_ROUNDS):
            found = self._read(levels, asked)
            gaps = {-1: found.lower.high - found.lower.low, 1: found.upper.high - found.upper.low}
            inner = found.upper.low - found.lower.high
            shares = {s: tolerance / len(asked) if s in asked else LOOSE for s in (-1, 1)}
            open_sides = [s for s in sorted(active) if gaps[s] > shares[s] * max(inner, 0)]
            if found.met or not open_sides or selector.atoms:
                break
            if not begun:
                if not selector.open({s: levels[s] for s in open_sides}):
                    begun = True
                    selector.side_by_side(self._begin, (-1, 1))
                continue
            if not selector.large:
                open_sides = [max(open_sides, key=lambda s: gaps[s] / shares[s])]
            guesses = {s: self._tails[s].guess_quantile(levels[s]) for s in (-1, 1)}
            likely = {s: self._tails[s].likely_quantile(levels[s]).high for s in (-1, 1)}
            outer = likely[-1] + likely[1]
            width = min(outer, max(inner, guesses[-1] + guesses[1], outer / 16))
            if not 0 < width < math.inf:
                break
            aims = {}
            for s in open_sides:
                resolution, bulk = shares[s] * width / 1.6, Range(-likely[-s], likely[s])
                aims[s] = Aim(guesses[s], levels[s], resolution, width, gaps[s], bulk=bulk)
            active -= aims.keys() - selector.refine_each(aims)
        return found

    def _levels(self, asked: tuple[int, ...]) -> dict[int, float]:
        """By sign, the probability of the tail beyond each end."""
        alpha = self.alpha
        levels = {s: alpha if s in asked else min(alpha, (1 - alpha) / 2) for s in (-1, 1)}
        if self.law.trap:
            return {s: self.law.trap.finite_level(s, levels[s], s in asked) for s in levels}
        return levels

    def _read(self, levels: dict[int, float], asked: tuple[int, ...]) -> Quantiles:
        """From what is known."""
        known = {s: self._tails[s].envelope.quantile(levels[s]) for s in (-1, 1)}
        check_order(*known.values())
        gap = sum(known[s].high - known[s].low for s in asked)
        inner, padding = known[-1].low + known[1].low, _PADDING * abs(known[asked[0]].low)
        met = gap <= max(self._tolerance * inner, padding) < math.inf
        return Quantiles(Range(0.0 - known[-1].high, 0.0 - known[-1].low), known[1], met)

    def tail(self, sign: int) -> Tail:
        """What is known of one tail, with the atoms if there are few."""
        _ = self.atoms
        return self._tails[sign]

    def allow(self, share: float) -> None:
        """Give each tail this share of its budget afresh, for a new question."""
        self._selector.refill(share)
        self._share = share * self._effort
        for tail in self._tails.values():
            tail.relax()

    @property
    def spent(self) -> float:
        """The shares that the two tails have used since then."""
        return self._selector.spent / self._selector.each_tail

    def tighten(self, sign: int, level: float, resolution: float, gap: float) -> bool:
        """One more round near the quantile at a level. False if no other would help."""
        if self.atoms is not None:
            return False
        tail = self._begin(sign)
        tail.learn_chernoff(tail.guess_quantile(level))  # A rare jump may have misled the guess.
        x = tail.guess_quantile(level)
        aim = Aim(x, level, resolution, self._width(), gap, bulk=self._bulk(sign, sign * x))
        return self._selector.refine(sign, aim)

    def end(self, sign: int, level: float) -> float:
        """An end that is passed with probability at most `level`, from what is known."""
        return sign * self._tails[sign].envelope.quantile(level).high

    def beyond(self, sign: int, x: Floats) -> tuple[Floats, Floats]:
        """Bounds on P(R < x) for sign -1, and on P(R > x) for sign 1, from what is known."""
        low, high = self._tails[sign].envelope.tail(sign * x, strict=True)
        least, most = complement(*self._tails[-sign].envelope.tail(-sign * x, strict=False))
        return np.maximum(low, least) + 0.0, np.minimum(high, most)

    def probability(
        self, sign: int, x: float, against: float | None = None, share: float = 1.0
    ) -> tuple[Range, bool]:
        """`beyond` at one point, and whether it is within `tolerance` of the smaller tail.

        Given `against`, it goes on until that probability is outside the bounds. The question
        gets `share` of a budget for itself, whatever earlier ones have spent.
        """
        final = self.atoms is not None
        self._selector.refill(share)
        x = self._between_returns(sign, x)
        for _ in range(_MOST_ROUNDS):
            low, high, wanted, met = self._known(sign, x)
            undecided = against is not None and low <= against < high
            if final or self._selector.atoms or (met and not undecided):
                break
            # Work from the tail that x is in.
            side = 1 if x > self.law.guide.mean else -1
            if min(high, 1 - low) < 0.25:
                side = sign if high < 0.25 else -sign
            tail = self._begin(side)
            tail.learn_chernoff(side * x)
            shrink = min(wanted / (high - low), 0.25 if undecided and met else 1) / 1.3
            resolution = tail.resolution_at(side * x)
            resolution = self._width() / 64 if resolution is None else resolution * shrink
            level = tail.guess_level(side * x)
            precision = shrink * (high - low) / level if met else 1.0
            bulk = self._bulk(side, x)
            aim = Aim(side * x, level, resolution, self._width(), high - low, precision, bulk)
            final = not self._selector.refine(side, aim)
        return Range(low, high), met

    def probabilities(self, sign: int, points: Sequence[float]) -> list[Bounded]:
        """`probability` at many points, on one budget.

        What is learned at one point serves its neighbours, so most cost nothing. The rest take
        turns, from the mean outward, and each round of turns may spend more than the last.
        """
        places = [self._between_returns(sign, x) for x in points]
        waiting = sorted(set(places), key=lambda x: (abs(x - self.law.guide.mean), x))
        left, share = 1.0, 1 / min(max(1, len(waiting)), _FIRST_TURNS)
        while waiting and self.atoms is None:
            starved, last = [], share >= min(1, 2 * left)
            for x in waiting:
                if self._known(sign, x)[3]:
                    continue
                if left <= 0:
                    starved.append(x)
                    continue
                for tail in self._tails.values():
                    tail.relax()
                allowed = min(share, 2 * left)
                self.probability(sign, x, share=allowed)
                left -= self.spent / 2
                if self.out_of_work:
                    starved.append(x)
            waiting, share = starved, min(1, 4 * share)
            if last:
                break
        short = set(waiting) if self.atoms is None else set()
        known = [(x, *self._known(sign, x)) for x in places]
        return [
            Bounded(Range(low, high), met, not met and x in short) for x, low, high, _, met in known
        ]

    def _between_returns(self, sign: int, x: float) -> float:
        """A point with the same tail and no atom in the way, if floats hold one."""
        unit = self.law.unit
        # From 2^52 units on, half a unit would round to a possible return.
        if unit is None or not abs(x) < (2**52 - 1) * unit:
            return x
        return sign * (math.floor(sign * x / unit) + 0.5) * unit

    def _known(self, sign: int, x: float) -> tuple[float, float, float, bool]:
        """`beyond` at one point, the gap wanted between the bounds, and if they are so near."""
        low, high = (float(bound[0]) for bound in self.beyond(sign, np.array([x])))
        check_order(Range(low, high))
        smaller = max(min(high, 1 - low), 0.0)
        wanted = max(self._tolerance * smaller, self.noise * math.sqrt(smaller))
        return low, high, wanted, high - low <= max(wanted, 1e-18 if high < 0.5 else 1e-9)

    def _width(self) -> float:
        """About the width of the bulk of the law."""
        known = sum(tail.envelope.quantile(0.025).high for tail in self._tails.values())
        return min(known, 5 * self.law.guide.std) if known > 0 else 5 * self.law.guide.std

    def _bulk(self, sign: int, x: float) -> Range:
        """For sign times the return, a range that holds x and is likely to hold the bulk."""
        low, high = (self._tails[s].likely_quantile(0.025).high for s in (-sign, sign))
        return Range(min(-low, sign * x), max(high, sign * x))

    def outline(self, points: Floats) -> tuple[Floats, Floats]:
        """Bounds on P(R < x) at equally spaced points, refined where they are furthest apart."""
        span = float(points[-1] - points[0])
        tried = np.zeros(len(points) - 4, dtype=bool)
        for round_ in range(0 if self.atoms else _OUTLINE_ROUNDS):
            low, high = self.beyond(-1, points)
            # A gap no wider than a few points is as good as the drawing can show.
            excess = np.where(tried, 0, high[:-4] - low[4:])
            middle = round_ == 0 and excess[len(points) // 2] > self._tolerance
            worst = len(points) // 2 if middle else int(excess.argmax())
            if excess[worst] <= self._tolerance:
                break
            tried[max(0, worst - 20) : worst + 20] = True
            x = float(points[worst + 2])
            side = 1 if x > self.law.guide.mean else -1
            self._begin(side)
            aim = Aim(side * x, 0.3, span / len(points), span, math.inf, bulk=self._bulk(side, x))
            self._selector.restart()
            self._selector.refine(side, aim)
        return self.beyond(-1, points)
