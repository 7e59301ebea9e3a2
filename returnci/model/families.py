"""The named distributions: how each may be written, what makes it valid, and its quantiles."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from returnci.core.errors import InputError

Arguments = tuple[Any, ...]  # each a number, or an array with one for each scenario


class Family(NamedTuple):
    arguments: tuple[str, ...]  # the canonical ones, in order
    positional: bool  # False where other programs disagree about their order or meaning
    needs: str
    valid: Callable[..., Any]
    quantile: Callable[..., Any]  # of a level and the canonical arguments
    # Other sets of named arguments, each with the way to the canonical ones.
    forms: Mapping[tuple[str, ...], Callable[..., Arguments]] = {}


def _positive(*arguments: Any) -> Any:
    return np.min(np.broadcast_arrays(*arguments), axis=0) > 0


def _beta_of_moments(mean: Any, sd: Any) -> Arguments:
    size = np.where(sd > 0, mean * (1 - mean) / sd**2 - 1, np.nan)
    return mean * size, (1 - mean) * size


def _gamma_of_moments(mean: Any, sd: Any) -> Arguments:
    return np.where(sd > 0, (mean / sd) ** 2, np.nan), sd**2 / mean


def _lognormal_of_moments(mean: Any, sd: Any) -> Arguments:
    variance = np.where(sd > 0, np.log1p((sd / mean) ** 2), np.nan)
    return np.log(mean) - variance / 2, np.sqrt(variance)


FAMILIES = {
    "beta": Family(
        ("a", "b"),
        True,
        "a and b above 0, or a mean between 0 and 1 and an sd between 0 and "
        "sqrt(mean * (1 - mean))",
        _positive,
        lambda level, a, b: scipy.special.betaincinv(a, b, level),
        {("mean", "sd"): _beta_of_moments},
    ),
    "normal": Family(
        ("mean", "sd"),
        True,
        "an sd above 0",
        lambda mean, sd: sd > 0,
        lambda level, mean, sd: mean + sd * scipy.special.ndtri(level),
    ),
    "uniform": Family(
        ("low", "high"),
        True,
        "low below high",
        lambda low, high: low < high,
        lambda level, low, high: low + (high - low) * level,
    ),
    "poisson": Family(
        ("mean",),
        True,
        "a mean of at least 0",
        lambda mean: mean >= 0,
        lambda level, mean: scipy.stats.poisson.ppf(level, mean),
    ),
    "gamma": Family(
        ("shape", "scale"),
        False,
        "arguments above 0",
        _positive,
        lambda level, shape, scale: scale * scipy.special.gammaincinv(shape, level),
        {
            ("shape", "rate"): lambda shape, rate: (shape, 1 / rate),
            ("mean", "sd"): _gamma_of_moments,
        },
    ),
    "lognormal": Family(
        ("meanlog", "sdlog"),
        False,
        "an sdlog above 0, or a mean and an sd above 0",
        lambda meanlog, sdlog: sdlog > 0,
        lambda level, meanlog, sdlog: np.exp(meanlog + sdlog * scipy.special.ndtri(level)),
        {("mean", "sd"): _lognormal_of_moments},
    ),
    "exponential": Family(
        ("mean",),
        False,
        "a mean or a rate above 0",
        _positive,
        lambda level, mean: -mean * np.log1p(-level),
        {("rate",): lambda rate: (1 / rate,)},
    ),
    "lomax": Family(
        ("shape", "scale"),
        False,
        "arguments above 0",
        _positive,
        lambda level, shape, scale: scale * np.expm1(-np.log1p(-level) / shape),
    ),
}


def form_of(name: str, unnamed: int, named: Sequence[str]) -> tuple[str, ...]:
    """The set of arguments that a call gives, in order. The `unnamed` ones are its first."""
    family = FAMILIES[name]
    forms = [family.arguments, *family.forms]
    if not unnamed or (family.positional and unnamed <= len(family.arguments)):
        given = sorted([*family.arguments[:unnamed], *named])
        for form in forms:
            if sorted(form) == given:
                return form
    ways = [f"{name}({', '.join(f'{each}=' for each in form)})" for form in forms]
    if family.positional:
        ways[0] = ways[0].replace("=", "")
    why = "unnamed" if unnamed and not family.positional else "the wrong"
    raise InputError(f"gives {name} {why} arguments. Write {' or '.join(ways)}.")


def canonical(name: str, form: tuple[str, ...], given: Arguments) -> tuple[Arguments, Any]:
    """The canonical arguments, and whether they are valid in each scenario."""
    family = FAMILIES[name]
    found = family.forms[form](*given) if form in family.forms else given
    return found, np.isfinite(np.broadcast_arrays(*found)).all(axis=0) & family.valid(*found)
