"""An environment whose law is known, as `fit` and `audit` test a model against it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.bounds.chernoff import ROUNDING
from returnci.bounds.martingale import decompose
from returnci.bounds.problem import Problem, Question
from returnci.checks import risk
from returnci.config.policies import EpsilonGreedy, PolicySpec, Uniform
from returnci.config.schema import Config
from returnci.core.errors import InputError, quote
from returnci.core.fit_results import Diagnosis, Profile, Residual
from returnci.core.results import About, Interval, Range
from returnci.learning import equivalence
from returnci.learning.matching import carried, completed, match
from returnci.model.chain import induce
from returnci.model.mdp import MDP
from returnci.model.policy import Policy, epsilon_greedy, uniform
from returnci.numerics import graph, segments
from returnci.numerics.segments import Floats, Mask
from returnci.systems.finite.deployment import prepare

_ORDERS = (1, 2, 10, 100)
_AS_DESCRIBED = "The environment is exactly as its config describes it."


@dataclass(frozen=True)
class Findings:
    """What an environment makes of one model and policy."""

    misses: tuple[Range, Range]  # bounds on the chance of falling below, and above, the claim
    diagnosis: Diagnosis
    corrected: Interval | None = None
    profile: Profile = Profile(None, None, None, None, None)  # noqa: RUF009
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Named:
    """The policy that a config names, which is the one to judge in the environment.

    `policy` is what `spec` comes to in `mdp`, which may lack some of the environment's choices.
    """

    spec: PolicySpec
    mdp: MDP
    policy: Policy
    by_model: bool = False  # whether the model's config names it

    @property
    def stands_alone(self) -> bool:
        """Whether it needs no model to be read. A model's array is in the model's order."""
        kind = self.spec.kind
        return kind in ("uniform", "table") or (kind == "array" and not self.by_model)


def chosen(config: Config, spec: PolicySpec, mdp: MDP) -> tuple[Policy, str]:
    horizon = config.horizon or mdp.step_limit or math.inf
    return spec.build(mdp, lambda: equivalence.plan(mdp, config.gamma, config.objective, horizon))


def profile(problem: Problem, question: Question, interval: Interval) -> Profile:
    found = problem.shared(decompose, question).statistics
    ends = Range(interval.low, interval.high)
    return Profile(problem.law.mean, problem.law.std, found.K, found.sigma, ends)


class Known:
    seen: Floats | None = None
    doubt: float | None = None

    def __init__(self, config: Config) -> None:
        study = prepare(config.model_copy(update={"policy": Uniform(kind="uniform")}))
        source = study.model
        self.config, self.mdp, self.setting = config, source.mdp, study.setting
        self.notes = study.notes
        self.about: About = "approximation" if source.about == "approximation" else "environment"
        exact = (_AS_DESCRIBED,) if source.about == "model" else ()
        self.assumptions = (*(exact or source.assumptions), ROUNDING)

    def started(self, model: MDP) -> MDP:
        """The model, started as the environment is. It is refused if the two do not match."""
        return replace(model, start=self.mdp.start[match(self.mdp, model).state])

    def own_policy(self) -> tuple[Policy, str]:
        """The config's policy, with `optimal` meaning the environment's optimum."""
        policy, title = chosen(self.config, self.config.policy, self.mdp)
        induce(self.mdp, policy)  # Refuses one that leaves out a state that it reaches.
        return policy, title

    def policy_in(self, model: MDP) -> tuple[Policy, str]:
        """The config's policy, with `optimal` meaning the model's optimum."""
        if self.config.policy.kind not in ("table", "array"):
            return chosen(self.config, self.config.policy, model)
        policy, title = self.own_policy()
        return carried(self.mdp, policy, model), title

    def _deployed(self, named: Named) -> Policy:
        config, spec, mdp = self.config, named.spec, self.mdp
        if named.stands_alone:
            return chosen(config, spec, mdp)[0]
        pair = match(mdp, named.mdp)
        if isinstance(spec, EpsilonGreedy):
            if spec.epsilon == 1:
                return uniform(mdp)
            given = pair.deploy(equivalence.plan(named.mdp, config.gamma, config.objective))
            policy = epsilon_greedy(mdp, given, spec.epsilon)
            policy = Policy(policy.weights * ~_undecided(mdp, given)[mdp.row_state])
        else:
            policy = pair.deploy(named.policy)
        lacking = _undecided(mdp, policy) & named.mdp.terminal[pair.inverse[:-1]]
        if lacking.any():
            moves = equivalence.backup(mdp, completed(mdp, policy), config.gamma).matrix
            lacking &= graph.reachable_from(moves, np.append(mdp.start > 0, False))[:-1]
        if lacking.any():
            state = mdp.states[int(lacking.argmax())]
            raise InputError(
                f"the model is terminal in state {quote(state)}, so its "
                "policy has no action there, but a run in the environment can reach it and must "
                "choose. Give the model that state's actions, or give the policy as a table.",
                "policy",
            )
        return policy

    def examine(
        self, model: MDP, policy: Policy, claimed: Range, named: Named, fully: bool
    ) -> Findings:
        """`policy` is the model's version of `named`. Unless `fully`, only what `fit` shows."""
        config, pair, deployed = self.config, match(self.mdp, model), self._deployed(named)
        question, chain = config.question, induce(self.mdp, deployed)
        problem = Problem(chain, config.gamma, self.setting.horizon, self.about, self.assumptions)
        both = equivalence.compare(pair, policy, config.gamma, deployed)
        brief = Diagnosis(value_error=both.value_error, regret=self._regret(model))
        if not fully:
            misses = risk.misses(problem, question, claimed)
            return Findings(misses, brief, assumptions=self.assumptions)
        own = risk.best_interval(problem, question)
        found = risk.misses(problem, question, claimed)
        values = both.fitted.solution
        corrected = risk.corrected(
            problem, question, values.values[chain.origin] if values else None
        )
        notes = [] if brief.regret is not None else [_NO_REGRET]
        notes += [] if both.value_error is not None else [_NO_VALUES]
        return Findings(
            risk.tightened(found, claimed, own, question),
            _diagnose(both, brief),
            corrected,
            profile(problem, question, own),
            self.assumptions,
            tuple(notes),
        )

    @cached_property
    def _best(self) -> equivalence.Backup:
        gamma = self.config.gamma
        optimum = equivalence.plan(self.mdp, gamma, self.config.objective)
        return equivalence.backup(self.mdp, optimum, gamma)

    def _regret(self, model: MDP) -> float | None:
        try:
            planned = equivalence.plan(model, self.config.gamma, self.config.objective)
            pair = match(self.mdp, model)
            if _undecided(self.mdp, pair.deploy(planned)).any():
                return None
            return equivalence.regret(pair, planned, self._best)
        except InputError:
            if self.config.gamma < 1:
                raise
            return None


def _undecided(mdp: MDP, policy: Policy) -> Mask:
    return ~(segments.sums(policy.weights, mdp.first_row) > 0)


_NO_REGRET = (
    "There is no regret to give: the optimal values diverge, or are all 0, or the model is "
    "terminal where the environment has a choice."
)
_NO_VALUES = "The values diverge at gamma = 1, so there is no value error and no residual."


def _diagnose(both: equivalence.Comparison, brief: Diagnosis) -> Diagnosis:
    true, fitted, gamma = both.true.solution, both.fitted.solution, both.true.gamma
    brief = replace(brief, kl=both.divergence)
    if true is None or fitted is None:
        return brief
    residuals = tuple(
        Residual(k, both.residual(fitted.values, k), both.residual(true.values, k)) for k in _ORDERS
    )
    if gamma == 1:
        return replace(brief, residuals=residuals)
    lows, highs = np.array([[*vars(both.value_bounds(k)).values()] for k in _ORDERS]).T
    return replace(
        brief,
        residuals=residuals,
        value_error_bounds=Range(float(lows.max()), float(highs.min())),
        pinsker_bound=both.pinsker(true.values) / (1 - gamma),
    )
