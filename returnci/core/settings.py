"""The valid range of each setting, and the `Question` that the settings make.

The config, the flags and the Python functions share them. Each check takes a number or its text,
and raises an error that names the setting.
"""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from returnci.core import limits
from returnci.core.allowances import allowance
from returnci.core.errors import InputError, quote, suggestion

Side = Literal["both", "lower", "upper"]
Objective = Literal["maximize", "minimize"]
Rewards = Literal["random", "fixed", "terminal"]
Truncation = Literal["end", "cut"]
ResetRows = Literal["skip", "keep"]


def to_float(value: Any) -> float:
    """A number, written as a decimal or as a fraction such as 1/3. NaN if it is neither."""
    try:
        if isinstance(value, str):
            top, slash, bottom = value.replace("\N{MINUS SIGN}", "-").partition("/")
            return float(top) / float(bottom) if slash else float(top)
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, ArithmeticError):
        return math.nan


def _refuse(value: Any, name: str, wanted: str) -> InputError:
    comma = isinstance(value, str) and re.fullmatch(r"-?\d+(,\d+)+", value)
    hint = " Write numbers with a decimal point and no commas." if comma else ""
    return InputError(f"{name} must be {wanted}, not {quote(value)}.{hint}")


def real(value: Any, name: str, low: float = -limits.REWARD, high: float = limits.REWARD) -> float:
    number = to_float(value)
    if limits.REWARD < abs(number) < math.inf:
        raise _refuse(value, name, f"no larger than {limits.REWARD:g} in size")
    if not low <= number <= high:
        least = "" if low == -limits.REWARD else f" of at least {low:g}"
        bounded = f"a number from {low:g} to {high:g}"
        raise _refuse(value, name, f"a finite number{least}" if high == limits.REWARD else bounded)
    return number


def positive(value: Any, name: str) -> float:
    if not 1 / limits.REWARD <= (number := to_float(value)) <= limits.REWARD:
        within = f"a number from {1 / limits.REWARD:g} to {limits.REWARD:g}"
        raise _refuse(value, name, within if 0 < number < math.inf else "a finite number above 0")
    return number


def span(value: Any, name: str) -> list[float]:
    what = name.removesuffix("_range")
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"give the least and greatest {what}, as [-1, 1], not {quote(value)}.")
    low, high = (real(end, f"an end of {name}") for end in value)
    if low > high:
        raise InputError(f"the least {what} comes first. Write [{high:g}, {low:g}].")
    return [low, high]


def limit(at_least: Any, at_most: Any, names: Sequence[str]) -> tuple[float | None, float | None]:
    """Each is None if it is not given. `names` begins with what the caller calls the two."""
    floor = None if at_least is None else real(at_least, names[0])
    return floor, None if at_most is None else real(at_most, names[1])


def whole(value: Any, name: str, low: int, high: int) -> int:
    number = to_float(value)
    if not (low <= number <= high and number.is_integer()):
        raise _refuse(value, name, f"a whole number from {low:,} to {high:,}")
    return int(value) if str(value).isdecimal() else int(number)


def gamma(value: Any) -> float:
    if not 0 < (number := to_float(value)) <= 1:
        raise _refuse(value, "gamma", "above 0 and at most 1")
    return number


def delta(value: Any) -> float:
    if not 1e-300 <= (number := to_float(value)) < 1:
        raise _refuse(value, "delta", "a probability between 0 and 1, such as 0.05")
    return number


def confidence(value: Any) -> float:
    if not 0 < (number := to_float(value)) < 1:
        raise _refuse(value, "confidence", "a probability between 0 and 1, such as 0.99")
    return number


def level(value: Any) -> float:
    """Of a quantile."""
    if not limits.LEAST_TAIL <= (number := to_float(value)) <= 1 - limits.LEAST_TAIL:
        raise InputError(
            f"a level must lie between 0 and 1, at least {limits.LEAST_TAIL:g} from both, "
            f"not {quote(value)}. Write the 95th percentile as 0.95."
        )
    return number


def tolerance(value: Any) -> float:
    if not 1e-6 <= (number := to_float(value)) <= 1:
        raise _refuse(value, "tolerance", "a share of the width from 1e-6 to 1, such as 0.01")
    return number


def budget(value: Any) -> float:
    return real(value, "budget", 1e-6, limits.BUDGET)


def horizon(value: Any, continuous: bool = False) -> float:
    """A whole number of steps, or in `continuous` time any length of time. Or inf."""
    number = to_float(re.sub(r"(?i)^\.inf$", "inf", value) if isinstance(value, str) else value)
    if number == math.inf:
        return number
    if continuous:
        if not 1 / limits.RATE <= number <= limits.RATE:
            within = f"from {1 / limits.RATE:g} to {limits.RATE:g}"
            raise _refuse(value, "horizon", f"a length of time {within}, or inf")
        return int(number) if number.is_integer() and number < 2**53 else number
    if not (1 <= number <= limits.HORIZON and number.is_integer()):
        raise _refuse(value, "horizon", f"a whole number from 1 to {limits.HORIZON:,}, or inf")
    return int(number)


def seed(value: Any) -> Any:
    """Whatever numpy takes for a seed, as it is."""
    from numpy.random import default_rng

    try:
        default_rng(value)
    except (TypeError, ValueError):
        raise _refuse(value, "rng", "a whole number of at least 0 or a numpy generator") from None
    return value


def choice(value: Any, name: str, choices: Collection[str]) -> Any:
    """One of the choices, in any letter case."""
    word = value.strip().lower() if isinstance(value, str) else None
    if word not in choices:
        raise InputError(f"{name} {quote(value)} is unknown. {suggestion(value, choices)}")
    return word


# The tails that each side bounds: -1 is the lower one.
SIGNS: dict[Side, tuple[int, ...]] = {"both": (-1, 1), "lower": (-1,), "upper": (1,)}


@dataclass(frozen=True)
class Question:
    """What is asked of a subject. Each field means what the config key of its name does."""

    delta: float
    side: Side = "both"
    tolerance: float = 0.01
    budget: float = 1.0
    methods: tuple[str, ...] = ()  # If none is named, all that apply are run.
    thresholds: tuple[float, ...] = ()
    trajectories: int = 1000
    seed: Any = 0  # a seed or a numpy generator
    confidence: float | None = None
    quantiles: tuple[float, ...] = ()
    objective: Objective = "maximize"  # It says which tail is the bad one.
    label: str = "return"
    unit: str = ""
    by_state: bool = False

    @property
    def bad_sign(self) -> int:
        """The tail that a summary calls the worst runs: -1 is the lower one."""
        return 1 if self.objective == "minimize" else -1

    @property
    def alpha(self) -> float:
        """The probability that each bounded tail may have."""
        sides = len(SIGNS[self.side])
        return self.delta / allowance("question: a union over both sides", sides, unpaid=1)
