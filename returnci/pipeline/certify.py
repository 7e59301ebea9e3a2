"""`certify`: does a floor or a ceiling hold with probability 1 - delta?"""

from dataclasses import replace
from typing import Literal

from returnci.bounds.problem import Subject
from returnci.config.loading import Loaded
from returnci.core.errors import NotApplicable
from returnci.core.results import Certificate
from returnci.pipeline.thresholds import miss_probability
from returnci.systems.finite.deployment import prepare
from returnci.systems.gaussian import regulator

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
    config = loaded.config
    problem: Subject
    notes: tuple[str, ...]
    question = replace(config.question, side="upper" if at_least is None else "lower")
    with loaded.origin.locating():
        if config.model.family in ("log", "returns"):
            raise NotApplicable(_SAMPLES, "model", "kind")
        if config.model.family == "gaussian":
            (problem, setting, _), notes = regulator.prepare(config), ()
        else:
            study = prepare(config)
            problem, setting, notes = study.problem(), study.setting, study.notes
        chance = miss_probability(problem, question, limit)
    verdict: Literal["certified", "refuted", "undecided"] = "undecided"
    if chance.about == "approximation":
        notes = (_APPROXIMATE, *notes)
    elif chance.bounds.high <= question.delta:
        verdict = "certified"
    elif chance.bounds.low > question.delta:
        verdict = "refuted"
    return Certificate(
        verdict,
        chance.bounds,
        at_least,
        at_most,
        question.delta,
        chance.about,
        chance.assumptions,
        (*chance.notes, *notes),
        setting,
    )
