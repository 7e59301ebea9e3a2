"""`simulate(paths=True)` gives steps that the model and the policy allow, at their rates."""

import numpy as np
import pytest

import returnci

ROWS = [
    ("a", "stay", "a", 0.75, 1),
    ("a", "stay", "b", 0.25, 0),
    ("a", "go", "b", 1, 2),
    ("b", "go", "a", 0.5, -1),
    ("b", "go", "end", 0.5, 5),
]
MODEL = returnci.MDP.from_outcomes(*zip(*ROWS, strict=True), terminal=["end"])
POLICY = {"a": {"stay": 0.8, "go": 0.2}, "b": "go"}


@pytest.mark.parametrize("horizon", [6, None])
def test_paths_follow_the_model(horizon):
    runs = returnci.simulate(MODEL, POLICY, 0.9, horizon=horizon, trajectories=4000, paths=True)
    steps = runs.rewards.shape[1]
    assert runs.states.shape == (4000, steps + 1) and runs.actions.shape == (4000, steps)
    assert runs.returns == pytest.approx(runs.rewards @ 0.9 ** np.arange(steps))
    columns = (runs.states[:, :-1], runs.actions, runs.states[:, 1:], runs.rewards)
    taken = set(zip(*(column.ravel().tolist() for column in columns), strict=True))
    assert taken == {(s, a, after, r) for s, a, after, _, r in ROWS} | {("end", None, "end", 0)}
    assert (runs.states[:, 1] == "a").mean() == pytest.approx(0.6, abs=0.03)
    assert steps == 6 if horizon else (runs.states[:, -1] == "end").all()


def test_paths_that_would_never_stop_are_refused():
    loop = returnci.MDP.from_outcomes([0], None, [0], [1], [1])
    with pytest.raises(returnci.NotApplicable, match="shorter horizon"):
        returnci.simulate(loop, "uniform", 0.9, paths=True)
