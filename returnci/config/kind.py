"""What every kind of `model` has in common: it builds a subject."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from returnci.bounds.subject import Subject
from returnci.config.fields import Section, checked
from returnci.core import limits, settings
from returnci.core.errors import InputError
from returnci.solver.rules import Terms
from returnci.systems.finite.model import Model


class Kind(Section):
    kind: str  # Each subclass narrows this to its own name.
    recorded: ClassVar[bool] = False  # whether it holds data, which bring their own policy

    @abstractmethod
    def subject(self, terms: Terms, delta: float) -> Subject:
        """Only confidence sets need `delta` before the question is asked."""


class Finite(Kind):
    first_step: Annotated[int | None, checked(settings.whole, -limits.STEP, limits.STEP)] = None

    @abstractmethod
    def build(self, start: Any) -> Model:
        """`start` is the config's, or None."""

    def discounted(self, start: Any, gamma: float) -> Model:
        """As `build`, for a kind whose rewards depend on the discount."""
        return self.build(start)

    def model(self, start: Any, gamma: float) -> Model:
        if isinstance(start, list):
            problem = "start cannot be a list. Give a state, or {state: probability}."
            raise InputError(problem, "start")
        found = self.discounted(start, gamma)
        if self.first_step is None:
            return found
        return replace(found, mdp=replace(found.mdp, first_step=self.first_step))

    def subject(self, terms: Terms, delta: float) -> Subject:
        return self.model(terms.start, terms.gamma).under(terms)
