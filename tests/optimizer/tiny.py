"""Hands the oracle's models to the product, and its policies back through a real file."""

import csv
from dataclasses import replace

import numpy as np

from returnci import MDP
from returnci.output.export import write_csv


def as_mdp(model):
    def phase(states):
        rows = [
            (s, a, s if to is None else to, p, r, to is None)
            for s, actions in enumerate(states)
            for a, row in enumerate(actions)
            for p, r, to in row
        ]
        *columns, ends = map(list, zip(*rows, strict=True))
        return MDP.from_outcomes(*columns, terminated=ends, start=model.start)

    first, *later = map(phase, model.phases)
    final = np.array([model.final[s] for s in first.states]) if model.final else None
    return replace(first, later=tuple(enumerate(later, 1)), final_reward=final)


def best_score(grid, found):
    return grid.bounds.task.scores(found).max()


def written(policy, folder):
    write_csv(folder / "policy.csv", policy.columns())
    with (folder / "policy.csv").open(newline="") as file:
        return list(csv.DictReader(file))
