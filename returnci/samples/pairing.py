"""Two samples side by side: which runs are pairs, how often one wins, and which misses more."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.bounds.subject import Sample
from returnci.core.allowances import allowance
from returnci.core.errors import InputError, listing
from returnci.core.results import Range
from returnci.model.labels import encode, named, repeats
from returnci.numerics.segments import Floats
from returnci.samples import drift
from returnci.samples.differences import Events, upper_difference

_KNOWN = 1e-9  # Stated in the result: a return known to this share is compared as it was computed.
_SORTED = 30  # Only what is refused: with fewer runs, two sets may well be in order by chance.
_MATCHINGS = 101  # Validity needs only an odd number. More of them steady the result.
_WHOLE, _DECIMALS = re.compile(r"\d{1,99}|\d{1,3}([,.'\s]\d{3}){1,33}"), re.compile(r"\d+\.0+")
_PAIRED = "Runs with the same seed are pairs, and the pairs are independent of each other."
_APART = "NEW's runs are independent of OLD's: they share no seed or start."


def known(sample: Sample) -> Floats:
    """Each return, or NaN for a run that was cut."""
    least, greatest = sample.least, sample.greatest
    sure = np.isfinite(least) & np.isclose(least, greatest, rtol=_KNOWN, atol=0)
    return np.where(sure, least, np.nan) / 2 + greatest / 2


@dataclass(frozen=True, eq=False)
class Matched:
    """If `paired`, the two samples have the same seeds in the same order."""

    new: Sample
    old: Sample
    paired: bool
    notes: tuple[str, ...] = ()

    @property
    def assumption(self) -> str:
        return _PAIRED if self.paired else _APART

    def swapped(self) -> "Matched":
        return replace(self, new=self.old, old=self.new)

    def misses(self, sign: int, limit: float) -> Events:
        """At their worst for NEW. A pair in which both miss tells nothing apart."""
        (sure, new), (old, possible) = (each.missed(sign, limit) for each in (self.new, self.old))
        new, old = allowance("pairing: a cut run's miss", (new, old), unpaid=(sure, possible))
        if self.paired:
            new, old = new & ~old, old & ~new
        return Events(int(new.sum()), int(old.sum()), len(new), len(old), self.paired)

    def miss_difference(self, sign: int, limit: float, doubt: float) -> Range:
        """Each bound fails with probability at most `doubt`."""
        both = (self.swapped(), self)
        low, high = (upper_difference(each.misses(sign, limit), doubt) for each in both)
        return Range(min(-low, high), high)  # They can cross at a confidence below a half.

    def higher(self, doubt: float) -> Range:
        """The chance that NEW's return is the higher, and half that of a tie. Both bounds hold."""
        doubt /= allowance("pairing: both ends of the chance to win", 2, unpaid=1)
        low, high = (each._lead(doubt) for each in (self.swapped(), self))
        return Range((1 - low) / 2, (1 + high) / 2)

    def _lead(self, doubt: float) -> float:
        """An upper bound on the chance that NEW's return is higher, less that it is lower.

        Separate runs may be paired in any way that is blind to their returns. By Markov's
        inequality, most of many such bounds fail with at most twice the chance that one does.
        """
        new, old = known(self.new), known(self.old)
        new = np.where(np.isnan(new), self.new.greatest, new)
        old = np.where(np.isnan(old), self.old.least, old)
        runs, matchings = min(len(new), len(old)), [(new, old)]
        if not self.paired:
            doubt /= allowance("pairing: the median of the matchings", 2, unpaid=1)
            matchings = _matchings(new, old)
        wins, losses = np.array([(np.sum(a > b), np.sum(a < b)) for a, b in matchings]).T
        seen = Events(0, int(np.median(losses)), runs, runs, True)
        # The bound rests on a count of losses and on a score, so each must be the median.
        score = float(np.median(seen.score(doubt, wins, losses)))
        fewer = range(runs - seen.second)
        most = bisect_left(fewer, score, key=lambda k: float(seen.score(doubt, k, seen.second)))
        return upper_difference(replace(seen, first=most), doubt)


def _matchings(new: Floats, old: Floats) -> list[tuple[Floats, Floats]]:
    """Both are shuffled, in case a file is sorted, and the longer is then turned like a dial."""
    if len(new) > len(old):
        return [(a, b) for b, a in _matchings(old, new)]
    rng = np.random.default_rng(0)
    new, ring = rng.permutation(new), np.tile(rng.permutation(old), 2)
    turns = np.arange(_MATCHINGS) * len(old) // _MATCHINGS
    return [(new, ring[turn : turn + len(new)]) for turn in turns]


def match(new: Sample, old: Sample) -> Matched:
    """Only the seeds decide which runs are used, and never the returns."""
    if new.seeds is None or old.seeds is None:
        return Matched(new, old, False)
    seeds, (first, second) = encode(_numbered(new.seeds), _numbered(old.seeds))
    shared, here, there = np.intersect1d(first, second, return_indices=True)
    if len(shared) == 0:
        return Matched(new, old, False, ("No seed is in both, so the runs are not paired.",))
    for name, codes in (("NEW", first), ("OLD", second)):
        unclear = repeats(codes) | (codes == seeds.index("") if "" in seeds else False)
        if unclear.any():
            raise InputError(
                f"the two share seeds, so their runs may not be independent. But in {name} the "
                f"seed {listing(named(seeds, codes[unclear][:1]))} is empty or on several runs, so "
                "the pairs are unknown. Give each run its own seed. If the column is not the seed "
                "of a run, list it in `model.ignore`."
            )
    if 2 * len(shared) >= min(len(first), len(second)):
        for name, others in (("OLD", first), ("NEW", second)):
            if len(lacked := np.setdiff1d(others, shared)):
                raise InputError(
                    f"{name} lacks the seed {listing(named(seeds, lacked))}, which the other has. "
                    "If those runs crashed, add them with their worst return. If they were never "
                    "begun, remove them from the other too, or give both as many runs."
                )
        if (here == there).all() and _sorted_by_hand(new) and _sorted_by_hand(old):
            raise InputError(
                "both sets of returns are in order of size, with the same seeds in the same rows, "
                "as if each had been sorted apart from its seeds. Give the runs as they were made."
            )
        return Matched(new.take(here), old.take(there), True)
    note = (
        f"Only {len(shared):,} seeds are in both, so the runs are not paired. To keep the two "
        "independent, the runs with those seeds are left out of the larger."
    )
    if len(first) > len(second):
        return Matched(new.take(~np.isin(first, shared)), old, False, (note,))
    return Matched(new, old.take(~np.isin(second, shared)), False, (note,))


def _sorted_by_hand(sample: Sample) -> bool:
    returns = (each := known(sample))[~np.isnan(each)]
    return len(returns) > _SORTED and len(set(returns)) > 1 and drift.is_sorted(returns)


def _numbered(seeds: Iterable[Any]) -> list[Any]:
    """Without separators of thousands or leading zeros. A column such as 7.000 has decimals."""
    texts = [str(seed).strip() for seed in seeds]
    if all(_DECIMALS.fullmatch(each) for each in texts):
        return texts
    return [int(re.sub(r"\D", "", each)) if _WHOLE.fullmatch(each) else each for each in texts]
