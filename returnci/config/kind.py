"""What every kind of `model` has in common, and what `copies` and `final_reward` make of it."""

import math
import os
import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import ValidationInfo

from returnci.bounds.subject import Subject
from returnci.config import parameters
from returnci.config.fields import Valued, amount, checked, file_path, labelled
from returnci.core import limits, settings
from returnci.core.errors import InputError, NotApplicable
from returnci.formats import frames, model_table
from returnci.model.expressions import Valuation
from returnci.solver.rules import FinalReward, Terms
from returnci.systems.finite.model import Model

if TYPE_CHECKING:
    from returnci.systems.finite.rate_subject import RateModel


class Kind(Valued):
    kind: str  # Each subclass narrows this to its own name.
    recorded: ClassVar[bool] = False  # whether it holds data, which bring their own policy
    parametric: ClassVar[bool] = False  # whether it can take parameters

    @property
    def continuous(self) -> bool:
        """Whether the model runs in continuous time."""
        return False

    @abstractmethod
    def subject(self, terms: Terms, delta: float) -> Subject:
        """Only confidence sets need `delta` before the question is asked."""


def needs_steps() -> NotApplicable:
    return NotApplicable(
        "this command needs a model in steps, and this one runs in continuous time. Use `returnci "
        "run`, `certify`, `compare` or `sweep`.",
        "model",
    )


class Finite(Kind):
    parametric: ClassVar[bool] = True
    first_step: Annotated[int | None, checked(settings.whole, -limits.STEP, limits.STEP)] = None

    @abstractmethod
    def build(self, start: Any) -> Model:
        """`start` is the config's, or None."""

    def discounted(self, start: Any, gamma: float) -> Model:
        """As `build`, for a kind whose rewards depend on the discount."""
        return self.build(start)

    def model(self, start: Any, gamma: float, valuation: Valuation | None = None) -> Model:
        """If the parameters vary, it is the averaged model, with its `batch`."""
        if isinstance(start, list):
            problem = "start cannot be a list. Give a state, or {state: probability}."
            raise InputError(problem, "start")
        valuation = valuation or Valuation()
        found = self.at(valuation).discounted(start, gamma)
        if notes := parameters.remarks(valuation):
            found = replace(found, notes=(*found.notes, *notes))
        if self.first_step is None:
            return found
        return replace(found, mdp=replace(found.mdp, first_step=self.first_step))

    def in_time(self, model: "RateModel", terms: Terms) -> Subject:
        """The subject of a model in continuous time, which has been read for these terms."""
        parameters.refuse_cases(terms.valuation)
        if self.first_step is not None:
            problem = "continuous time has no steps. A table of rates takes `first_time`."
            raise InputError(problem, "model", "first_step")
        notes = (*model.notes, *parameters.remarks(terms.valuation))
        return replace(model, notes=notes).under(terms)

    def subject(self, terms: Terms, delta: float) -> Subject:
        parameters.refuse_cases(terms.valuation)
        model = self.model(terms.start, terms.gamma, terms.valuation)
        if model.random(terms):
            from returnci.systems.random_rewards.random_subject import subject_of

            return subject_of(model, terms)
        return model.under(terms)


def read_copies(value: Any, info: ValidationInfo) -> Any:
    """A count of runs, a count for each start state, the text of poisson(...), or a table."""
    if hasattr(value, "columns"):
        return frames.as_frame(value)
    if isinstance(value, str) and re.fullmatch(r"[^/\\]*\(.*\)[^a-zA-Z]*", value):
        return amount(value, "copies")
    if isinstance(value, os.PathLike) or (
        isinstance(value, str) and re.search(r"\.[a-zA-Z]|/\D", value)
    ):
        return file_path(value, info)
    if not isinstance(value, Mapping):
        return settings.whole(value, "copies", 1, limits.COPIES)
    counts = labelled(value, lambda n: settings.whole(n, "a count of copies", 0, limits.COPIES))
    if not 1 <= sum(counts.values()) <= limits.COPIES:
        raise InputError(f"the counts must add up to between 1 and {limits.COPIES:,}.")
    if len(counts) > limits.COPIED_STARTS:
        raise InputError(
            f"counts can be given for at most {limits.COPIED_STARTS} states. Give one count, and "
            "the states' shares as `start`, if each run may draw its start at random."
        )
    return counts


def refuse_copies(counts: Any) -> None:
    """For whatever is about one run."""
    if counts not in (None, 1):
        raise NotApplicable(
            "this command is about one run, and `copies` makes the return a sum of runs. "
            "Remove `copies`, or use `returnci run`, `certify` or `sweep`.",
            "copies",
        )


def read_final_reward(value: Any, info: ValidationInfo) -> Any:
    """Amounts by state, or a table of them."""
    if hasattr(value, "columns"):
        return frames.as_frame(value)
    if isinstance(value, str | os.PathLike):
        if not math.isnan(settings.to_float(value)):
            raise InputError("one number names no state. Give {state: amount}, or a table's path.")
        return file_path(value, info)
    return labelled(value, lambda paid: amount(paid, "a final reward"))


def final_reward(given: Any, kind: Kind, valuation: Valuation) -> FinalReward | None:
    if given is None:
        return None
    if not isinstance(kind, Finite):
        raise NotApplicable(
            f"a final reward needs a finite model, which kind {kind.kind} is not. Remove it.",
            "final_reward",
        )
    return model_table.final_reward(given, valuation)
