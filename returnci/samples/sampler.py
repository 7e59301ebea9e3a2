"""`order_statistics` where the runs can be had by sampling: a known model, or an environment."""

from dataclasses import dataclass, replace

import numpy as np

from returnci.bounds.problem import Problem, Question
from returnci.core.results import Interval
from returnci.law import extremes
from returnci.numerics.evaluation import discounted_steps
from returnci.samples import order
from returnci.samples.simulator import BlackBox
from returnci.simulation import sampling


@dataclass(frozen=True, eq=False)
class Sampler:
    trajectories: int
    rng: np.random.Generator
    confidence: float | None = None

    def on_model(self, problem: Problem, question: Question) -> Interval:
        order.check_enough(self.trajectories, question, self.confidence)
        chain, gamma, horizon = problem.chain, problem.gamma, problem.horizon
        process = problem.process()
        returns, _ = sampling.sample(process, gamma, horizon, self.trajectories, self.rng)
        if process is problem.structure:
            terms = ("The runs are sampled from the continuous system, not from its grid.",)
            return order.order_statistics(
                returns, returns, question, "model", terms, confidence=self.confidence
            )
        length = discounted_steps(gamma, horizon)
        terms_size = chain.largest_reward * length if length < np.inf else np.abs(returns).max()
        pad = 2 * extremes.padding(chain, gamma, horizon) * terms_size
        known = (problem.about, problem.assumptions, problem.range)
        return order.order_statistics(
            returns - pad, returns + pad, question, *known, self.confidence
        )

    def on_environment(self, box: BlackBox, question: Question) -> Interval:
        order.check_enough(self.trajectories, question, self.confidence)
        returns = box.returns(self.trajectories, self.rng)
        terms = ("Neither the environment nor the policy carries anything from run to run.",)
        exact = box.gamma == 1 and (returns % 1 == 0).all()
        pad = 0.0 if exact else 1e-12 * np.abs(returns)  # For sums taken in another order.
        found = order.order_statistics(
            returns - pad, returns + pad, question, assumptions=terms, confidence=self.confidence
        )
        return replace(found, notes=(*box.notes, *found.notes))
