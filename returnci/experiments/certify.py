"""`certify`: does a floor or a ceiling hold with probability 1 - delta?"""

from dataclasses import replace
from typing import Literal

from returnci.bounds.chernoff import ROUNDING
from returnci.bounds.thresholds import miss_probability
from returnci.config.loading import Loaded
from returnci.errors import NotApplicable
from returnci.experiments.study import prepare
from returnci.results import Certificate

_APPROXIMATE = (
    "These bounds are about an approximate model, so they settle nothing about the real system."
)
_SAMPLES = (
    "samples do not give bounds on the chance of a miss that are certain. For a limit that holds "
    "over the data and the run together, use `returnci run` with `side: lower` or `side: upper`."
)


def certify_limit(loaded: Loaded, at_least: float | None, at_most: float | None) -> Certificate:
    """Exactly one limit is given. All of delta goes to its side, whatever the config's `side`."""
    (limit,) = (limit for limit in (at_least, at_most) if limit is not None)
    with loaded.origin.locating():
        if loaded.config.model.family in ("log", "returns"):
            raise NotApplicable(_SAMPLES, "model", "kind")
        study = prepare(loaded.config)
        problem = study.problem()
        question = replace(study.question, side="upper" if at_least is None else "lower")
        chance, notes = miss_probability(problem, question, limit)
    verdict: Literal["certified", "refuted", "undecided"] = "undecided"
    if problem.about == "approximation":
        notes.insert(0, _APPROXIMATE)
    elif chance.high <= question.delta:
        verdict = "certified"
    elif chance.low > question.delta:
        verdict = "refuted"
    return Certificate(
        verdict,
        chance,
        at_least,
        at_most,
        question.delta,
        problem.about,
        (*problem.assumptions, ROUNDING),
        (*notes, *study.notes),
        study.setting,
    )
