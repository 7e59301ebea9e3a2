"""Sums, quantiles and CVaR of laws that are lists of atoms, in fractions. No product code."""

from collections import defaultdict
from copy import copy
from fractions import Fraction


def summed(laws):
    """The law of the sum of independent returns, each an `oracle.Law`."""
    atoms = {(0, 0): Fraction(1)}
    for law in laws:
        before, atoms = atoms, defaultdict(Fraction)
        for (low, high), mass in before.items():
            for least, most, chance in law.atoms:
                atoms[low + least, high + most] += mass * chance
    total = copy(laws[0])
    total.atoms = [(low, high, mass) for (low, high), mass in atoms.items()]
    return total


def quantile(pairs, level):
    below = 0
    for x, chance in sorted(pairs):
        below += chance
        if below >= level:
            return x


def cvar(pairs, level):
    mass = level if level <= Fraction(1, 2) else 1 - level
    left, total = mass, 0
    for x, chance in sorted(pairs, reverse=level > Fraction(1, 2)):
        total += x * min(chance, left)
        if (left := left - chance) <= 0:
            return total / mass


def faults(law, quantiles):
    """Every bound that the law contradicts. A run that was cut short counts at both its ends."""
    least, most = ([(atom[end], atom[2]) for atom in law.atoms] for end in (0, 1))
    found = []
    for each in quantiles:
        level = Fraction(repr(each.level))
        for exact, bounds in ((quantile, each), (cvar, each.cvar)):
            if bounds.low > exact(most, level) or bounds.high < exact(least, level):
                found.append((exact.__name__, each.level))
    return found
