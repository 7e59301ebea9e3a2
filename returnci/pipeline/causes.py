"""Why the bad runs are bad, or the reason why a run folder does not say."""

import math
from dataclasses import replace

from returnci.bounds.subject import Subject
from returnci.core.question import Question
from returnci.core.results import Details
from returnci.systems.finite.deployed import Deployed

_NO_SPREAD = 1e-9  # Wording only: a deviation below this share of the mean is rounding.


def with_the_causes(details: Details, subject: Subject, question: Question) -> Details:
    """The bad runs are the worst delta of them, as in the summary's CVaR."""
    if not isinstance(subject, Deployed) or subject.gridded:
        why = "They are estimated only for one run of a finite model under a Markov policy."
    elif not math.isfinite(subject.law.std):
        why = "The return has no finite variance."
    elif subject.law.std <= _NO_SPREAD * abs(subject.law.mean):
        why = "The runs hardly differ in their return."
    elif not question.trajectories:
        why = "They come from simulated runs, and `simulation.trajectories` is 0."
    elif found := subject.causes(question, question.bad_sign, question.delta):
        return replace(details, causes=found)
    else:
        why = "The model is too large, or its runs too long, for this `budget`. Raise it."
    return replace(details, no_causes=why)
