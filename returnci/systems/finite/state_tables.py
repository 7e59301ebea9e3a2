"""The tables of a run: the reachable states, and the policy in them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from returnci.bounds.problem import Problem
from returnci.core.results import Interval
from returnci.law.distribution import Distribution
from returnci.numerics import segments
from returnci.numerics.segments import Ints
from returnci.systems.finite.deployment import Study, visited

Table = dict[str, Sequence[Any]]

READABLE_STATES = 30
# The share of the work budget for the ends from all the start states together.
_SHARE = 0.5


def tables(
    study: Study, problem: Problem, intervals: Mapping[str, Interval]
) -> tuple[dict[str, Table], list[str]]:
    """The tables by name, and notes on them."""
    mdp = study.model.mdp
    here, states = visited(mdp, study.chain)
    names = np.fromiter(mdp.states, object, len(mdp.states))
    actions = np.fromiter(mdp.actions, object, len(mdp.actions))
    values = np.full(study.chain.size, np.nan) if problem.values is None else problem.values.values
    rows, _ = segments.select(states[~mdp.terminal[states]], mdp.first_row)
    rows = rows[study.policy.weights[rows] > 0]
    found: dict[str, Table] = {
        "states": {
            "state": names[states].tolist(),
            "value": values[here].tolist(),
            "mean": problem.moments.mean[here].tolist(),
            "std": problem.moments.std[here].tolist(),
        },
        "policy": {
            "state": names[mdp.row_state[rows]].tolist(),
            "action": actions[mdp.row_action[rows]].tolist(),
            "probability": study.policy.weights[rows].tolist(),
        },
    }
    notes = []
    if "sharp" in intervals and len(here) <= READABLE_STATES:
        ends, cut_short = _ends_by_start(study, problem, here, intervals["sharp"])
        found["states"] |= ends
        if cut_short:
            notes.append(
                f"In the table of states, the work budget ran out for {cut_short} of {len(here)}. "
                "Their ends hold, but may be loose. Set `start` to one of them, or raise `budget`."
            )
    if study.ties:
        pairs = [(state, action) for state, tied in study.ties.items() for action in tied]
        found["ties"] = dict(zip(("state", "action"), zip(*pairs, strict=True), strict=True))
    return found, notes


def _ends_by_start(
    study: Study, problem: Problem, states: Ints, own: Interval
) -> tuple[Table, int]:
    """The ends had the run started in each of these states, and how many ran out of work."""
    question, chain = study.question, study.chain
    budget, floors, ceilings = question.budget * _SHARE / len(states), [], []
    cut_short = 0
    for start in np.eye(chain.size)[states]:
        low, high = own.low, own.high
        if (start != chain.start).any():
            law = replace(problem.law, chain=replace(chain, start=start))
            distribution = Distribution(law, question.alpha, question.tolerance, budget)
            found = distribution.quantiles(question.side)
            low, high = found.lower.low, found.upper.high
            cut_short += not found.met and distribution.out_of_work
        floors.append(low)
        ceilings.append(high)
    ends: Table = {"floor": floors, "ceiling": ceilings}
    ends.pop({"lower": "ceiling", "upper": "floor"}.get(question.side, ""), None)
    return ends, cut_short
