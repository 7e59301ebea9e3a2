"""Bounds on the chance of a miss that hold after every number of runs at once.

After k misses in n runs, the evidence that the chance is below m is the mean over p in [0, m] of
(p / m)^k ((1 - p) / (1 - m))^(n - k). If the chance is at least m this is a supermartingale, so by
Ville's inequality it ever reaches 1 / doubt with probability at most the doubt. It rises with m and
falls with each miss. Misses and passes change places for the lower bound.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy

from returnci.bounds.subject import Sample
from returnci.core.allowances import allowance
from returnci.core.results import Range
from returnci.numerics.bisection import edge
from returnci.numerics.segments import Floats, Mask
from returnci.samples.sampled_tails import EmpiricalTails, complement

# Validity: far more than the rounding of the evidence's log, in all and for each run.
_SLACK, _SLACK_A_RUN = 1e-9, 1e-13
# Runs stop with this share of the doubt to spare, so that the search surely gives their verdict.
_SPARE = 1e-6


def rules_out(misses: Any, runs: Any, chance: float, doubt: float) -> Mask:
    """Whether the runs show that the true chance of a miss is below this one."""
    passes = runs - misses
    with np.errstate(divide="ignore"):  # An underflow only loses evidence.
        mean = np.log(scipy.special.betainc(misses + 1, passes + 1, chance))
    mean += scipy.special.betaln(misses + 1, passes + 1) - math.log(chance)
    evidence = mean - misses * math.log(chance) - passes * math.log1p(-chance)
    needed = allowance("sequential: Ville's threshold", -math.log(doubt))
    error = allowance("sequential: rounding of the evidence", _SLACK + _SLACK_A_RUN * runs)
    return evidence - error >= needed


def greatest_chance(misses: int, runs: int, doubt: float) -> float:
    return float(edge(partial(rules_out, misses, runs, doubt=doubt), 1.0, misses / runs))


@dataclass(frozen=True, eq=False)
class SequentialTails(EmpiricalTails):
    """Only `against` and `tally` hold whenever one stops."""

    assumes = (
        "The sampled runs and the new one are independent runs of one policy on one system, and "
        "every run is counted, in the order in which they began. When to stop may depend on their "
        "returns."
    )
    advice = "Runs may be added to these, and checked as often as you like."

    def limits(self, sure: int, possible: int) -> Range:
        pending = allowance("sequential: the runs under way", self.sample.pending, unpaid=0)
        runs, doubt = len(self.sample.least) + pending, 1 - self.confidence
        low = complement(np.array(greatest_chance(runs - sure, runs, doubt)))
        return Range(float(low), greatest_chance(possible + pending, runs, doubt))

    def certifies(self, misses: Floats, runs: Floats, delta: float) -> Mask:
        pending = self.sample.pending
        return rules_out(misses + pending, runs + pending, delta, 1 - self.confidence)


@dataclass
class StoppingRule:
    """Counts an agent's runs as they come, and says when they give a verdict."""

    sign: int
    limit: float
    delta: float
    doubt: float
    runs: int = 0
    sure: int = 0
    possible: int = 0

    def __call__(self, new: Sample, copies: int) -> bool:
        sure, possible = (int(each.sum()) for each in new.missed(self.sign, self.limit))
        self.runs += len(new.least)
        self.sure, self.possible = self.sure + sure, self.possible + possible
        runs, doubt = self.runs // copies, self.doubt * (1 - _SPARE)
        if self.sure > self.delta * self.runs:
            return bool(rules_out(runs - self.sure // copies, runs, 1 - self.delta, doubt))
        return bool(rules_out(self.possible // copies, runs, self.delta, doubt))
