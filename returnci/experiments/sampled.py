"""`order_statistics` on a finite model. It runs only when `methods` names it."""

from collections.abc import Callable

import numpy as np

from returnci.bounds.problem import Problem, Question
from returnci.data.sampler import Sampler
from returnci.experiments.study import Study
from returnci.results import Interval


def by_sampling(study: Study) -> dict[str, Callable[[Problem, Question], Interval]]:
    def sampled(problem: Problem, question: Question) -> Interval:
        asked, system = study.config.simulation, study.model.system
        # A stream of its own, so that the check by simulation sees new runs.
        (rng,) = np.random.default_rng(asked.seed).spawn(1)
        sampler = Sampler(asked.trajectories, rng, system=system(study.policy) if system else None)
        return sampler.on_model(problem, question)

    return {"order_statistics": sampled}
