"""Choosing the policy that a rule names in a finite model, and following it."""

from collections.abc import Mapping
from typing import NamedTuple

from returnci.model import policy as policies
from returnci.model.chain import Chain, induce
from returnci.model.labels import Label
from returnci.model.mdp import MDP, horizon_notes
from returnci.model.policy import Policy
from returnci.solver import remarks, solving
from returnci.solver.rules import Terms


class Deployment(NamedTuple):
    policy: Policy
    chain: Chain
    ties: Mapping[Label, list[Label]]
    title: str
    notes: list[str]


def deploy(mdp: MDP, terms: Terms, horizon: float) -> Deployment:
    rule, choosing = terms.rule, len(mdp.row_action) > len(mdp.states)
    optimum, greedy = None, None
    if rule.planned and choosing:
        optimum = solving.optimise(mdp, terms.gamma, terms.objective, horizon)
        greedy = policies.deterministic(mdp, optimum.rows)
    policy = rule.on(mdp, lambda: greedy or policies.uniform(mdp))
    chain, notes, ties = induce(mdp, policy), list(policy.notes), {}
    if optimum:
        ties = solving.tied_actions(mdp, optimum, chain.visited(mdp)[1])
        notes += remarks.on_optimum(mdp, optimum, ties)
    if optimum and rule.kind == "optimal":
        notes += remarks.on_horizon(mdp, optimum, terms.gamma, horizon)
    notes += horizon_notes(mdp, horizon)
    return Deployment(policy, chain, ties, rule.title if choosing else "one action a state", notes)
