"""The record that describes a method. pipeline/methods.py gathers them into one table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from returnci.bounds.subject import Subject
from returnci.core.question import Question
from returnci.core.results import Colour, Interval


@dataclass(frozen=True)
class Method:
    """A method for one kind of subject. A family may add a record under a name that exists."""

    name: str
    bound: Callable[[Any, Question], Interval]  # raises NotApplicable, with the reason
    subject: type[Subject] | tuple[type[Subject], ...]
    needs: str  # the same in words, to complete "it needs ..."
    colour: Colour = "grey"
    theorem: int | None = None  # its number in the paper, for legends
    sampled: bool = False  # whether its ends depend on samples
