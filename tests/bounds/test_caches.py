"""A copy of a problem with one part replaced keeps nothing that was worked out for the old part."""

from dataclasses import replace

import pytest

from returnci.bounds.problem import Problem
from returnci.bounds.theorems import subgaussian
from returnci.core.settings import Question
from returnci.examples.built_in import peak_control
from returnci.model.chain import induce
from returnci.model.policyforms import as_policy

QUESTION = Question(0.05)


def chain(scale=1):
    mdp = peak_control().mdp
    found = induce(mdp, as_policy(mdp, "uniform"))
    return replace(found, reward=scale * found.reward)


@pytest.mark.parametrize(("scale", "gamma"), [(100, 0.5), (1, 0.99)])
def test_a_replaced_problem_answers_as_a_new_one_does(scale, gamma):
    old = Problem(chain(), 0.5, 200)
    subgaussian(old, QUESTION)
    changed = replace(old, run=old.chain if scale == 1 else chain(scale), gamma=gamma)
    fresh = Problem(chain(scale), gamma, 200)
    assert subgaussian(changed, QUESTION) == subgaussian(fresh, QUESTION)


def test_another_horizon_shares_the_values():
    problem = Problem(chain(), 0.9, 50)
    assert problem.at(10).values is problem.values
