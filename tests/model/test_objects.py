"""Python objects that carry labels, masks or no order give what the plain forms give."""

import subprocess
import sys
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import returnci
from returnci import MDP, ContinuousSystem, InputError

STATES, ACTIONS = ["well", "ill"], ["wait", "treat"]
P = np.array([[[0.9, 0.1], [0.95, 0.05]], [[0.2, 0.8], [0.7, 0.3]]])
R = np.array([[10.0, 6], [1, -3]])
MIXED = np.array([[0.9, 0.1], [0.25, 0.75]])
ROWS = [[STATES[s], ACTIONS[a], STATES[n], P[s, a, n], R[s, a]] for s, a, n in np.ndindex(P.shape)]
TABLE = pd.DataFrame(ROWS, columns=["state", "action", "next_state", "probability", "reward"])
MODEL = MDP.from_outcomes(*zip(*ROWS, strict=True))
CONFIG = {"model": {"kind": "table", "rows": ROWS}, "gamma": 0.9, "methods": "azuma"}


class Cube:
    """What an xarray DataArray shows of itself."""

    def __init__(self, values, **coords):
        self.values, self.coords, self.dims = np.array(values), coords, tuple(coords)
        self.shape, self.ndim = self.values.shape, self.values.ndim

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


def exact(weights):
    """The values of a policy at gamma 0.9."""
    step = np.einsum("sa,san->sn", weights, P)
    return np.linalg.solve(np.eye(2) - 0.9 * step, (weights * R).sum(axis=1))


def value(mdp, policy):
    """As delta nears 1, Azuma's floor rises to the value."""
    return returnci.interval(mdp, policy, 0.9, method="azuma", side="lower", delta=1 - 2e-16).low


def frame(values, index=STATES, columns=STATES):
    return pd.DataFrame(values, index=index, columns=columns)


def turned(table):
    return table.iloc[::-1, ::-1]


WIDE = frame(MIXED, columns=ACTIONS)
LONG = WIDE.rename_axis(index="state", columns="action").stack().rename("probability")[::-1]
CHOICE = pd.Series({"ill": "treat", "well": "wait"})
SURE = {
    "Series": CHOICE,
    "categorical": CHOICE.astype("category"),
    "default index": pd.Series(["wait", "treat"]),
    "one column": CHOICE.to_frame(),
    "long": CHOICE.rename_axis("State").reset_index(name="Action"),
    "pivoted": pd.DataFrame({"treat": {"ill": 1}, "wait": {"well": 1}}),
    "xarray": Cube(["treat", "wait"], state=["ill", "well"]),
}
RANDOM = {
    "wide": turned(WIDE),
    "transposed": turned(WIDE).T,
    "default index": WIDE.reset_index(drop=True).iloc[:, ::-1],
    "no labels": pd.DataFrame(MIXED),
    "a column of states": turned(WIDE).rename_axis("state").reset_index(),
    "long": LONG.reset_index(),
    "long, by state": LONG.reset_index("action"),
    "two levels": LONG,
    "two levels, swapped": LONG.swaplevel(),
    "two levels, in a frame": LONG.to_frame(),
    "nested": turned(WIDE).to_dict("index"),
    "pairs": LONG.to_dict(),
    "lists": {"ill": [0.25, 0.75], "well": MIXED[0]},
    "Series by state": dict(turned(WIDE).iterrows()),
    "a list of Series": [row[::-1] for _, row in WIDE.iterrows()],
    "xarray": Cube(MIXED.T[::-1], action=ACTIONS[::-1], state=STATES),
    "nothing masked": np.ma.array(MIXED),
}


@pytest.mark.parametrize("form", SURE)
def test_a_policy_of_actions(form):
    assert value(MODEL, SURE[form]) == pytest.approx(exact(np.eye(2))[0])


@pytest.mark.parametrize("form", RANDOM)
def test_a_policy_of_probabilities(form):
    assert value(MODEL, RANDOM[form]) == pytest.approx(exact(MIXED)[0])


def test_a_series_gives_the_interval_of_the_dict():
    assert returnci.interval(MODEL, CHOICE, 0.9) == returnci.interval(MODEL, dict(CHOICE), 0.9)


def test_states_may_be_pairs():
    mdp = MDP.from_outcomes([(0, 1), (0, 1), (1, 0)], [0, 1, 0], [(0, 1)] * 3, [1] * 3, [1, 2, 3])
    assert value(mdp, pd.Series({(1, 0): 0, (0, 1): 1})) == pytest.approx(20)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (CHOICE.rename({"ill": "sick"}), "label 'sick', which is not one of 'well', 'ill'"),
        (WIDE.set_axis(["p0", "p1"], axis=1), "label 'p0'.*to_numpy"),
        (pd.Series(["wait", "treat"], ["ill", "ill"]), "sum to 2"),
        (pd.Series(["wait"]), "1 entries with no labels"),
        ({"well": {"wait": 0.5}, "ill": "treat"}, "sum to 0.5"),
        ({"well": {"wait", "treat"}}, "numbers, text or tuples"),
        ({"well": ["wait"]}, "a probability for each of the actions"),
        (CHOICE.reset_index().to_records(index=False), "no action|numbers, text or tuples"),
        (np.ma.array(MIXED, mask=np.eye(2)), "masked"),
        ({"wait", "treat"}, "Give one action for each of the 2 states"),
    ],
)
def test_a_policy_that_cannot_be_matched_is_refused(policy, expected):
    with pytest.raises(InputError, match=expected):
        value(MODEL, policy)


PAIRS = pd.MultiIndex.from_product([STATES, ACTIONS], names=["state", "action"])
STACKED, PAID = frame(P.reshape(4, 2), PAIRS), frame(R, columns=ACTIONS)
SHUFFLED = STACKED.iloc[[0, 3, 2, 1], ::-1]
BY_ACTION = [frame(P[:, 0]), turned(frame(P[:, 1]))]
ARRAYS = {
    "two levels": (SHUFFLED, turned(PAID), "sas"),
    "two levels, against the layout": (SHUFFLED, turned(PAID), "ass"),
    "rewards transposed": (SHUFFLED, turned(PAID).T, "sas"),
    "rewards with two levels": (SHUFFLED, PAID.stack()[::-1], "sas"),
    "rewards by row": (SHUFFLED, R.ravel()[[0, 3, 2, 1]], "sas"),
    "rewards in a default Series": (SHUFFLED, pd.Series(R.ravel()[[0, 3, 2, 1]]), "sas"),
    "rewards by outcome": (SHUFFLED, frame(R.reshape(4, 1) * [1, 1], PAIRS)[::-1], "sas"),
    "stacked, named columns": (STACKED.reset_index(drop=True), PAID[::-1], "sas"),
    "a frame an action": (BY_ACTION, PAID[::-1], "ass"),
    "a frame an action, plain rewards": (BY_ACTION, R, "ass"),
    "sparse rewards by action": (
        STACKED.iloc[[0, 3, 2, 1]],
        [sparse.csr_array(R[:, [a, a]]) for a in (0, 1)],
        "ass",
    ),
    "only the rewards": (P, PAID, "sas"),
    "numbered rewards": (P, turned(pd.DataFrame(R)), "sas"),
    "sparse": (sparse.csr_array(P.reshape(4, 2)), PAID.stack(), "sas"),
    "sparse by action": ([sparse.csr_array(P[:, a]) for a in (0, 1)], PAID.T.stack(), "ass"),
    "only the actions": (P, PAID.reset_index(drop=True), "sas"),
    "no labels": (pd.DataFrame(P.reshape(4, 2)), pd.DataFrame(R), "sas"),
    "no labels, by action": (pd.DataFrame(np.vstack([P[:, 0], P[:, 1]])), R.T.ravel(), "ass"),
    "xarray": (
        Cube(P.transpose(2, 1, 0)[::-1], next_state=STATES[::-1], action=ACTIONS, state=STATES),
        Cube(R.T[::-1], action=ACTIONS[::-1], state=STATES),
        None,
    ),
}


@pytest.mark.parametrize("form", ARRAYS)
def test_arrays_are_matched_by_label_and_still_take_positions(form):
    transitions, rewards, layout = ARRAYS[form]
    mdp = MDP.from_arrays(transitions, rewards, layout=layout, start=1)
    assert value(mdp, MIXED) == pytest.approx(exact(MIXED)[1])
    assert value(mdp, {1: 1, 0: 0}) == pytest.approx(exact(np.eye(2))[1])
    assert returnci.solve(mdp, 0.9).policy.tolist() == [0, 1]


def test_the_labels_of_arrays_name_states_and_actions():
    mdp = MDP.from_arrays(SHUFFLED, PAID, layout="sas", start="ill")
    assert list(mdp.states) == STATES
    assert value(mdp, CHOICE) == pytest.approx(exact(np.eye(2))[1])
    assert value(mdp, turned(WIDE)) == pytest.approx(exact(MIXED)[1])


STEP, EARNED = frame(P[:, 0]), pd.Series(R[:, 0], STATES)
CHAINS = {
    "columns in another order": (STEP.iloc[:, ::-1], R[:, 0]),
    "rewards in another order": (STEP, EARNED[::-1]),
    "rewards in one column": (STEP, EARNED[::-1].to_frame("reward")),
    "rewards by outcome": (STEP.iloc[:, ::-1], turned(frame(R[:, :1] * [1, 1]))),
    "numbered": (pd.DataFrame(P[:, 0])[[1, 0]], pd.Series(R[:, 0])[::-1]),
    "named axes": (STEP.T.rename_axis(index="next_state", columns="state"), EARNED),
    "two levels": (
        STEP.stack().iloc[[1, 0, 3, 2]].to_frame().squeeze().unstack(sort=False),
        EARNED,
    ),
    "a list of rows": ([STEP.iloc[0], STEP.iloc[1, ::-1]], EARNED[::-1]),
}


@pytest.mark.parametrize("form", CHAINS)
def test_a_chain(form):
    found = returnci.solve(MDP.from_arrays(*CHAINS[form]), 0.9).values
    assert found == pytest.approx(exact(np.array([[1, 0], [1, 0]])))


def test_plain_rewards_stay_with_their_probabilities():
    mdp = MDP.from_arrays(STEP.iloc[:, ::-1], [[1, 0], [0, 0]])
    assert returnci.solve(mdp, 1e-9).values[0] == pytest.approx(0.1)


def test_rows_that_repeat_a_state_do_not_show_their_actions():
    with pytest.raises(InputError, match="label 'well' twice"):
        MDP.from_arrays(STACKED.droplevel(1), R, layout="sas")


def test_a_number_that_is_a_label_is_that_label():
    mdp = MDP.from_arrays(frame(np.eye(2), [1, 2], [1, 2]), [5, 7], start=1)
    assert value(mdp, "uniform") == pytest.approx(50)
    assert "by label" in mdp.notes[0]


@pytest.mark.parametrize(
    ("transitions", "rewards", "expected"),
    [
        (STEP.add_prefix("to_"), EARNED, "Use the same for both"),
        (STEP, EARNED.rename({"ill": "sick"}), "R has the label 'sick'"),
        (STEP, EARNED[:1], "state 'ill', action 0 has reward nan"),
        (STEP, EARNED.rename_axis("next_state"), "axes named 'next_state'"),
        ([STEP, pd.DataFrame(P[:, 1])], EARNED, "only some parts of P have labels"),
        (STEP.set_axis(["ill", "ill"]), EARNED, "label 'ill' twice"),
        (turned(pd.DataFrame(P[:, 0])), pd.Series([1, 2]), "may count positions or name"),
        (P[:, 0], np.ma.array([1, 2], mask=[0, 1]), "rewards are masked"),
        (list(np.ma.masked_less(P[:, 0], 0.15)), [1, 2], "transitions are masked"),
    ],
)
def test_arrays_that_cannot_be_matched_are_refused(transitions, rewards, expected):
    with pytest.raises(InputError, match=expected):
        MDP.from_arrays(transitions, rewards)


@pytest.mark.parametrize(
    "start",
    [
        pd.Series({"ill": 0.75, "well": 0.25}),
        pd.Series([0.25, 0.75]),
        Cube([0.75, 0.25], state=STATES[::-1]),
    ],
)
def test_a_start(start):
    assert MDP.from_arrays(STEP, EARNED, start=start).start.tolist() == [0.25, 0.75]


def test_a_config_may_hold_series():
    start, policy = pd.Series({"ill": 0.75, "well": 0.25}), {"kind": "table", "actions": CHOICE}
    report = returnci.run({**CONFIG, "start": start, "policy": policy})
    assert report.value == pytest.approx(exact(np.eye(2)) @ [0.25, 0.75])


@pytest.mark.parametrize(
    "terminal",
    [pd.Series({"ill": True, "well": False}), {"well": False, "ill": True}, pd.Series(["ill"]), 1],
)
def test_terminal_states(terminal):
    paid = EARNED * [1, 0]
    assert MDP.from_arrays(STEP, paid, terminal=terminal).terminal.tolist() == [
        False,
        True,
    ]


def test_a_mask_of_ones_is_not_a_list_of_states():
    with pytest.raises(InputError, match="flatnonzero"):
        MDP.from_arrays(np.eye(3), np.ones(3), terminal=np.array([0, 0, 1]))


def test_columns_are_matched_by_index():
    table = TABLE.set_axis(list("abcdefgh"))
    columns = dict(table) | {"reward": table.reward.sort_values()}
    assert value(MDP.from_outcomes(**columns), MIXED) == pytest.approx(exact(MIXED)[0])
    kept = TABLE.set_axis(range(10, 18))
    columns = dict(kept) | {"reward": TABLE.reward, "action": list(TABLE.action)}
    assert value(MDP.from_outcomes(**columns), MIXED) == pytest.approx(exact(MIXED)[0])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"reward": TABLE.reward.sort_values()}, "reward and state have different indexes"),
        ({"state": set(range(8))}, "state is a set"),
        ({"state": TABLE.state.to_dict()}, "state is a dict"),
        ({"next_state": np.ma.masked_equal([0, 1] * 4, 1)}, "next_state are masked"),
        ({"state": TABLE.state.where(TABLE.reward > 0)}, "state has a missing"),
    ],
)
def test_columns_that_cannot_be_matched_are_refused(change, expected):
    with pytest.raises(InputError, match=expected):
        MDP.from_outcomes(**dict(TABLE) | change)


@pytest.mark.parametrize("form", ["frame", "Series", "named tuples"])
def test_rows_in_a_config_go_by_their_names(form):
    table = TABLE[["next_state", "action", "state", "reward", "probability"]]
    rows = {
        "frame": table,
        "Series": [row for _, row in table.iterrows()],
        "named tuples": [namedtuple("Row", table.columns)(*row) for row in table.to_numpy()],
    }[form]
    report = returnci.run({**CONFIG, "model": {"kind": "table", "rows": rows}})
    assert report.value == pytest.approx(exact(np.eye(2))[0])


def test_the_matrices_of_a_linear_system_are_matched():
    def mean(dynamics, reward, start):
        model = {"kind": "linear_gaussian", "noise_covariance": 1}
        model |= {"dynamics": dynamics, "reward_linear": reward}
        return returnci.run({"model": model, "gamma": 0.9, "start": start}).mean

    dynamics = np.array([[0.5, 0.2], [0, 0.1]])
    found = mean(frame(dynamics).iloc[:, ::-1], EARNED[::-1], pd.Series({"ill": 2, "well": 7}))
    assert found == pytest.approx(R[:, 0] @ np.linalg.solve(np.eye(2) - 0.9 * dynamics, [7, 2]))


def system(**options):
    usual = {"noise_std": 1, "low": -1, "high": 1, "actions": [0], "cells": 3}
    return ContinuousSystem(lambda s, a: s, lambda s, a: a, **usual | options)


@pytest.mark.parametrize("kind", [pd.Series, dict])
def test_the_dimensions_of_a_continuous_system_are_matched(kind):
    named = system(
        low=kind({"x": 0, "y": -9}), high=kind({"y": 9, "x": 3}), start=kind({"y": 1, "x": 2.5})
    )
    assert named.midpoints[named.mdp.start.argmax()].tolist() == [2.5, 0]


def test_a_continuous_system_takes_series_by_position_in_the_box():
    line = system(start=pd.Series({-0.9: 1.0}), actions={0, 1, -1})
    assert line.mdp.start.tolist() == [1, 0, 0]
    assert list(line.mdp.actions) == [-1, 0, 1]
    policy = pd.Series([1, 0, -1], line.midpoints)[::-1]
    assert set(returnci.simulate(line, policy, 1, horizon=1, trajectories=3).returns) == {1}


def test_a_function_of_one_state_is_refused():
    with pytest.raises(InputError, match="Write it for an array of states"):
        returnci.solve(
            ContinuousSystem(max, max, noise_std=1, low=0, high=1, actions=[0], cells=2), 0.5
        )


def test_pandas_is_not_imported():
    code = "import sys, returnci.api, returnci.config.loading; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
