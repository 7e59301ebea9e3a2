"""A way out for policy iteration when news of a distant reward spreads by one state a round.

The states that have just changed their action are where the news has got to. Let every state that
is worth less than they are head for better ones by a shortest path, and evaluate that policy.
Both it and the current policy put a floor under the optimal values, and the iteration goes on from
the higher floor in each state. No error bound rests on this.
"""

import numpy as np

from returnci.numerics import graph, segments
from returnci.numerics.evaluation import Values
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.solver.choices import Choices


def leap(
    choices: Choices, gamma: float, rows: Ints, values: Floats, news: Mask, tolerance: float
) -> Floats | None:
    """Values to go on from, or None if heading for the news gains nothing."""

    def evaluated(policy: Ints) -> Values:
        return choices.follow(policy, gamma, choices.finished).solve(tolerance)

    matrix = choices.matrix
    edges = segments.as_matrix(matrix.data, matrix.indices, matrix.indptr[choices.first], len(rows))
    distance = graph.steps_to(edges, values >= values[news].max())
    heading = np.isfinite(distance) & (distance > 0)
    _, nearest = choices.greedy(-(matrix @ np.minimum(distance, len(rows))))
    trial = np.where(heading, nearest, rows)
    if (trial == rows).all():
        return None
    old, new = evaluated(rows), evaluated(trial)
    better = new.values - old.values > new.error_bound + old.error_bound
    return np.maximum(new.values, old.values) if better.any() else None
