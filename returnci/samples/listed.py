"""The subject for a list of the returns of finished runs."""

import math
from dataclasses import dataclass
from typing import Self

from returnci.bounds.subject import Sample, Subject
from returnci.core.errors import InputError
from returnci.core.question import Question
from returnci.core.results import About, Titles
from returnci.numerics.segments import Floats
from returnci.solver.rules import Terms


@dataclass(frozen=True, eq=False)
class Listed(Subject):
    returns: Floats
    gamma: float
    horizon: float
    titles: Titles
    notes: tuple[str, ...] = ()
    about: About = "environment"
    assumptions: tuple[str, ...] = (
        "Each row is a finished run, summed with the config's gamma and horizon.",
    )

    @classmethod
    def of(cls, returns: Floats, title: str, terms: Terms, notes: tuple[str, ...] = ()) -> Self:
        if terms.rule.kind != "logged" or terms.start is not None:
            key = "policy" if terms.start is None else "start"
            raise InputError(f"a list of returns shows only its own {key}. Remove this key.", key)
        described = f"{title}, {len(returns):,} returns"
        titles = Titles(described, terms.rule.title, "starting as those runs did")
        return cls(returns, terms.gamma, terms.horizon or math.inf, titles, notes)

    def sample(self, question: Question) -> Sample:
        return Sample(self.returns, self.returns, self.about, self.assumptions)
