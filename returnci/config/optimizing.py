"""`optimize` on a config, whose own policy is the one to beat."""

from returnci.config.kind import Finite
from returnci.config.loading import Loaded
from returnci.core.errors import NotApplicable
from returnci.core.optimum_results import Optimized
from returnci.optimizer.best import Goal, optimized


def optimize_model(loaded: Loaded, goal: Goal, *, compare: bool, figures: bool) -> Optimized:
    config = loaded.config
    with loaded.origin.locating():
        if not isinstance(kind := config.model, Finite):
            raise NotApplicable(
                f"optimize needs a finite model, and `kind: {kind.kind}` is not one. "
                + (
                    "Data cannot prove that no other policy is better. If you have a model of the "
                    "system, give it as a table."
                    if kind.recorded
                    else "Put the system on a grid, or compare policies with `returnci sweep`."
                ),
                "model",
                "kind",
            )
        terms = config.terms()
        model = kind.model(terms.start, terms.gamma)
        return optimized(model, terms, config.question, goal, compare=compare, figures=figures)
