"""The policy that a rule comes to in a finite model, over a horizon."""

import math
from dataclasses import dataclass

from returnci.core.errors import NotApplicable
from returnci.model import policy as policies
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.solver import rules, solving, stepwise
from returnci.solver.rules import Terms
from returnci.solver.solving import Solved
from returnci.solver.undiscounted import NoOptimum


@dataclass(frozen=True, eq=False)
class Planned:
    policy: Policy
    title: str
    optimum: Solved | None = None  # the stationary one, if the policy rests on it
    for_horizon: bool = False  # whether another horizon might give another policy
    notes: tuple[str, ...] = ()


def plan(mdp: MDP, terms: Terms, horizon: float) -> Planned:
    rule = terms.rule
    if rule.kind == "finite_horizon" and math.isinf(horizon):
        problem = "`finite_horizon` needs a finite horizon. Set `horizon`, or use `optimal`."
        raise NotApplicable(problem, "policy")
    choosing = len(mdp.row_action) > len(mdp.states)
    if not (choosing and rule.planned):
        policy = rule.by_step(mdp, lambda: policies.uniform(mdp))
        title = rule.title if choosing else "one action a state"
        return Planned(policy, title, notes=_length_notes(policy, horizon))
    notes: tuple[str, ...] = ()
    if rule.kind != "finite_horizon" and mdp.stationary:
        try:
            optimum = solving.optimise(mdp, terms.gamma, terms.objective, horizon)
        except NoOptimum:
            if math.isinf(horizon):
                raise
            notes = (
                "At gamma = 1 this model has no stationary optimum, so `optimal` means the best "
                "policy for this horizon.",
            )
        else:
            policy = rule.by_step(mdp, lambda: policies.deterministic(mdp, optimum.rows))
            return Planned(policy, rule.title, optimum)
    best = stepwise.best_policy(mdp, terms.gamma, horizon, terms.objective)
    title = rule.title
    if rule.kind == "optimal" and math.isfinite(horizon):
        title = rules.FINITE_HORIZON.title
    return Planned(rule.by_step(mdp, lambda: best), title, for_horizon=True, notes=notes)


def _length_notes(policy: Policy, horizon: float) -> tuple[str, ...]:
    if policy.listed is None or policy.listed >= horizon:
        return ()
    return (
        f"The policy's array was read as one row for each of {policy.listed:,} steps. The run is "
        "longer, so its last row holds from then on. Check `horizon` and the order of the axes.",
    )
