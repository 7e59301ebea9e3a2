"""The audit's guarantees against exact enumeration, for a known environment and for a log."""

import math
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import cases
import numpy as np
import pytest
import yaml
from oracle import Case, Law, faults

from returnci.config.checking import audit_model
from returnci.config.loading import load
from returnci.core.errors import InputError


def audited(environment, model):
    return audit_model(load(environment), load(model))


def same_rows(rewards, row, gamma, start):
    rows = [(s, t, p, r) for s, r in enumerate(rewards) for t, p in enumerate(row) if p]
    return cases.process(rows, gamma, math.inf, {start: 1.0})


def covered(law, ends):
    """The least and the most that the enumeration allows."""
    low, high = (Fraction(x) if math.isfinite(x) else x for x in (ends.low, ends.high))

    def miss(chance):
        return chance(lambda x: x < low) + chance(lambda x: x > high)

    return 1 - miss(law.possibly), 1 - miss(law.surely)


def distorted(case, seed):
    """The same states, with other probabilities and rewards."""
    rng = np.random.default_rng(seed)
    weights = [row[3] * rng.uniform(0.2, 1) for row in case.rows]
    totals = {row[:2]: 0.0 for row in case.rows}
    for row, weight in zip(case.rows, weights, strict=True):
        totals[row[:2]] += weight
    spread = np.ptp([row[4] for row in case.rows]) * rng.choice([0, 0.2])
    rows = [
        (*row[:3], weight / totals[row[:2]], row[4] + spread * rng.normal())
        for row, weight in zip(case.rows, weights, strict=True)
    ]
    return replace(case, rows=rows[::-1])


def write(name, config):
    Path(name).write_text(yaml.safe_dump(config))
    return name


def test_the_same_values_can_have_no_coverage(cli):
    true = same_rows([-1, 0, 1], [0.5, 0, 0.5], 0.5, 1)
    fitted = same_rows([-1, 0, 1], [0, 1, 0], 0.5, 1)
    files = write("a.yaml", cases.config(true)), write("b.yaml", cases.config(fitted))
    found = cli.json("audit", *files, code=3)
    assert found["value_error"] < 1e-7
    assert (found["verdict"], found["kl"]) == ("fails", None)
    assert found["model_interval"]["low"] == found["model_interval"]["high"] == 0
    assert found["coverage"]["low"] == 0 and found["coverage"]["high"] < 0.02
    # The return is uniform on [-1, 1].
    assert found["corrected"]["low"] <= -0.95 and found["corrected"]["high"] >= 0.95
    assert found["corrected"]["about"] == "environment"
    assert found["environment"]["std"] == pytest.approx(3**-0.5)
    assert cli("audit", *files, code=3).stdout.startswith(
        "Fails: the model's 95% interval, 0 to 0, does"
    )
    assert not Path("outputs").exists()


def test_the_same_values_and_sigma_can_still_fall_short():
    true = same_rows([-1, -1 / 3, 1, 3], [0, 0.9, 0, 0.1], 0.2, 1)
    fitted = same_rows([-1, -1 / 3, 1, 3], [0.5, 0, 0.5, 0], 0.2, 1)
    found = audited(cases.config(true), cases.config(fitted, methods=["azuma"]))
    assert found.diagnosis.value_error < 1e-7 and found.verdict == "fails"
    assert found.model.sigma == pytest.approx(found.environment.sigma)
    assert pytest.approx((1, 3)) == (found.model.K, found.environment.K)
    assert 0.89 < found.coverage.low <= 0.9 <= found.coverage.high < 0.91
    reached = replace(true, rows=[row for row in true.rows if row[0] in (1, 3)])
    reached = replace(reached, policy={1: {0: 1}, 3: {0: 1}})
    assert covered(Law(reached, 200), found.corrected)[0] >= 0.95


@pytest.mark.parametrize("seed", range(30))
def test_bounds_agree_with_enumeration(seed):
    case, side = cases.hostile(seed), ["both", "lower", "upper"][seed % 3]
    question = {"delta": [0.05, 0.3, 0.6, 0.3][seed % 4], "side": side, "budget": 0.02}
    found = audited(cases.config(case, **question), cases.config(distorted(case, seed)))
    law = Law(case, 100)
    least, most = covered(law, found.model_interval)
    # The oracle's probabilities are the floats renormalised, which is the model's up to rounding.
    assert found.coverage.low <= most + 1e-15 and least - 1e-15 <= found.coverage.high
    assert faults(law, found.corrected, question["delta"], side) == []
    assert found.verdict != "holds" or most >= 1 - question["delta"]
    assert found.verdict != "fails" or least < 1 - question["delta"]
    if math.isfinite(case.horizon) and np.ptp([row[4] for row in case.rows]) > 1e-3:
        assert found.coverage.high - found.coverage.low < 1e-6 or found.model.std < 1e-6


def test_the_correction_pays_for_a_biased_model():
    """Here the corrected interval is far inside the possible range, so clipping cannot help it."""
    true, fitted = (cases.single([0, 1], [1 - p, p], 1 - 1e-6, 400) for p in (0.3, 0.6))
    found = audited(cases.config(true), cases.config(fitted))
    chances = [math.comb(400, k) * 0.3**k * 0.7 ** (400 - k) for k in range(401)]
    ends = found.corrected
    assert sum(chances[math.ceil(ends.low + 0.1) : int(ends.high) + 1]) >= 0.95
    assert 80 < ends.low < ends.high < 160 < found.model_interval.low


@pytest.mark.parametrize("name", ["example1", "frozenlake", "machine"])
def test_a_model_holds_in_itself(configs, name):
    found = audited(configs / f"{name}.yaml", configs / f"{name}.yaml")
    assert (
        found.verdict,
        found.diagnosis.value_error,
        found.diagnosis.regret,
        found.diagnosis.kl,
    ) == ("holds", 0, 0, 0)
    assert found.coverage.low >= 0.95


CHOICE = [[0, "safe", "end", 1, 1], [0, "risky", "end", 0.5, 0], [0, "risky", "end", 0.5, 1]]


def table(rows, **keys):
    return {"model": {"kind": "table", "rows": rows, "terminal": ["end"]}, "gamma": 0.9, **keys}


def test_the_policy_is_planned_in_the_model_unless_one_is_given():
    rosy = [[0, "risky", "end", 1, 3], CHOICE[0]]
    found = audited(table(CHOICE), table(rosy))
    assert (found.diagnosis.regret, found.environment.mean, found.verdict) == (0.5, 0.5, "fails")
    safe = {"kind": "table", "actions": {0: "safe"}}
    assert audited(table(CHOICE, policy=safe), table(rosy)).verdict == "holds"
    found = audited(table(CHOICE, policy="uniform"), table(rosy, policy=safe, gamma=0.5))
    assert found.verdict == "holds"
    assert [note.split(".")[0] for note in found.notes] == [
        "The configs differ in gamma",
        "The configs differ in policy",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["a", "safe", "end", 1, 1]], "only the model has 'a'; only the environment has 0"),
        ([[0, "jump", "end", 1, 1]], "in state 0, only the model has 'jump'"),
    ],
)
def test_a_mismatch_is_refused_by_name(cli, rows, message):
    error = cli.error("audit", write("a.yaml", table(CHOICE)), write("b.yaml", table(rows)))
    assert message in error and ".yaml, line" in error


def test_an_approximate_environment_is_not_passed_off_as_real():
    grid = {"model": {"kind": "remote_estimation", "cells": 8}, "gamma": 0.9, "horizon": 3}
    found = audited(grid, grid)
    assert found.about == found.corrected.about == "approximation"


def logged(case, steps, seed, path):
    """A config for so many samples of each row."""
    rng, lines = np.random.default_rng(seed), ["state,action,reward,next_state,terminated"]
    for pair in dict.fromkeys(row[:2] for row in case.rows):
        rows = [row for row in case.rows if row[:2] == pair]
        for (s, a, t, _, r), count in zip(
            rows, rng.multinomial(steps, [row[3] for row in rows]), strict=True
        ):
            lines += [f"{s},{a},{r!r},{t},{t == 'end'}"] * count
    ending = any(row[2] == "end" for row in case.rows)
    path.write_text("\n".join(line if ending else line.rpartition(",")[0] for line in lines))
    rewards = [row[4] for row in case.rows]
    states = list(dict.fromkeys(name for row in case.rows for name in (row[0], row[2])))
    model = {"kind": "log", "path": str(path), "states": states}
    model["reward_range"] = [min(rewards), max(rewards)]
    horizon = "inf" if case.horizon == math.inf else case.horizon
    return {"model": model, "start": case.start, "gamma": case.gamma, "horizon": horizon}


@pytest.mark.parametrize("seed", range(18))
def test_bounds_from_a_log_agree_with_enumeration(seed, tmp_path):
    case, side = cases.hostile(seed), ["both", "lower", "upper"][seed % 3]
    config = logged(case, [20, 1000][seed % 2], seed, tmp_path / "log.csv")
    config |= {"delta": 0.3, "side": side, "budget": 0.02}
    found, law = audited(config, cases.config(distorted(case, seed))), Law(case, 100)
    least, most = covered(law, found.model_interval)
    assert found.coverage.low <= most and least <= found.coverage.high
    assert (found.corrected is None) == (case.gamma == 1 and case.horizon == math.inf)
    assert found.corrected is None or faults(law, found.corrected, 0.3, side) == []
    assert (found.diagnosis.regret, found.diagnosis.value_error) == (None, None)


def coin(safe, risky, horizon=6):
    rows = [
        (0, a, 0, q, r)
        for a, p in (("safe", safe), ("risky", risky))
        for q, r in ((1 - p, 0), (p, 1))
    ]
    return Case(rows, {0: 1.0}, {0: {"risky": 1.0}}, 0.9, horizon)


def test_more_data_settles_the_verdict_for_the_models_own_plan(tmp_path):
    true, rosy = coin(0.5, 0.3), coin(0.5, 0.9)
    model = cases.config(rosy, policy="optimal")
    few, many = (audited(logged(true, n, 0, tmp_path / "log.csv"), model) for n in (5, 20_000))
    exact, _ = covered(Law(true), many.model_interval)
    assert (few.verdict, many.verdict) == ("undecided", "fails")
    assert exact - 0.04 < many.coverage.low <= exact <= many.coverage.high < exact + 0.04
    assert many.diagnosis.value_error_bounds.low <= 6 <= many.diagnosis.value_error_bounds.high < 7
    wide = cases.config(true, policy={"kind": "table", "actions": {0: "risky"}}, methods="azuma")
    assert audited(logged(true, 20_000, 0, tmp_path / "log.csv"), wide).verdict == "holds"


def test_the_correction_from_a_log_pays_for_a_biased_model(tmp_path):
    true, fitted = (replace(coin(0.1, p, 400), gamma=1 - 1e-6) for p in (0.3, 0.6))
    config = logged(true, 20_000, 0, tmp_path / "log.csv") | {"budget": 0.05}
    ends = audited(config, cases.config(fitted, policy="optimal")).corrected
    chances = [math.comb(400, k) * 0.3**k * 0.7 ** (400 - k) for k in range(401)]
    assert sum(chances[math.ceil(ends.low + 0.1) : int(ends.high) + 1]) >= 0.95
    assert 70 < ends.low < ends.high < 170


def test_a_trap_that_the_log_missed_is_not_certified_away(tmp_path):
    """A loss of 1 with probability 0.005 a step is missing from most logs of 100 steps."""
    naive = cases.single([0], [1], 1, 100)
    config = logged(naive, 100, 0, tmp_path / "log.csv")
    config["model"]["reward_range"] = [-1, 0]
    found = audited(config, cases.config(naive))
    assert found.verdict == "undecided" and found.coverage.low <= 0.995**100
    assert found.corrected.low <= -3


def test_a_log_refuses_other_names(tmp_path):
    config = logged(coin(0.5, 0.3), 5, 0, tmp_path / "log.csv")
    model = {"model": {"kind": "table", "rows": [[1, "safe", 1, 1, 0]]}, "gamma": 0.9}
    with pytest.raises(InputError, match="only the model has 1; only the environment has 0"):
        audited(config, model)
    model["model"]["rows"] = [[0, "safe", 0, 1, 0], [0, "jump", 0, 1, 1]]
    with pytest.raises(InputError, match="the policy takes 'jump'"):
        audited(config, model | {"policy": "optimal"})


def test_both_ends_in_one_tail_are_bounded_closely():
    """The return is uniform on [0, 2], and the model's is uniform on [0.2, 0.8]."""
    true, fitted = (cases.single(r, [0.5, 0.5], 0.5, math.inf) for r in ([0, 1], [0.1, 0.4]))
    found = audited(cases.config(true), cases.config(fitted))
    exact = (found.model_interval.high - found.model_interval.low) / 2
    assert exact - 0.01 < found.coverage.low <= exact <= found.coverage.high < exact + 0.01


FORK = [["a", "x", "b", 1, 0, False], ["b", "x", "b", 1, 0, True], ["b", "y", "b", 1, -10, True]]
ASKED = {"gamma": 0.5, "horizon": 2, "start": "a", "delta": 0.1, "budget": 0.02}
STOPS = {"model": {"kind": "table", "rows": [["a", "x", "b", 1, 0]], "terminal": ["b"]}} | ASKED
ONLY_X = {"model": {"kind": "table", "rows": FORK[:2]}} | ASKED


def fork(kind, rows=FORK):
    if kind == "table":
        return {"model": {"kind": "table", "rows": rows}} | ASKED
    lines = "".join(f"{s},{a},{t},{r},{end}\n" * 3000 for s, a, t, _, r, end in rows)
    Path("log.csv").write_text("state,action,next_state,reward,terminated\n" + lines)
    known = {"reward_range": [-10, 0], "states": ["a", "b"], "rewards": "fixed"}
    return {"model": {"kind": "log", "path": str(Path("log.csv").resolve()), **known}} | ASKED


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("kind", ["table", "log"])
@pytest.mark.parametrize("by_model", [False, True])
@pytest.mark.parametrize(("action", "verdict"), [("y", "fails"), ("x", "holds")])
def test_a_table_is_followed_where_the_model_is_terminal(kind, by_model, action, verdict):
    true = fork(kind, FORK + [["b", f"x{i}", "b", 1, 0, True] for i in range(18)])
    policy = {"policy": {"kind": "table", "actions": {"a": "x", "b": action}}}
    found = audited(true, STOPS | policy) if by_model else audited(true | policy, STOPS)
    assert found.verdict == verdict
    assert found.coverage.low <= (action == "x") <= found.coverage.high + 1e-12


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("policy", ["optimal", {"kind": "epsilon_greedy", "epsilon": 0.1}])
def test_no_action_is_made_up_where_the_model_is_terminal(policy):
    with pytest.raises(InputError, match="the model is terminal in state 'b'"):
        audited(fork("table") | {"policy": policy}, STOPS)
    found = audited(fork("log") | {"policy": policy}, STOPS)
    assert found.verdict == "undecided" and found.coverage.low <= 0.05
    assert audited(fork("log", FORK[:2]) | {"policy": policy}, STOPS).verdict == "holds"


@pytest.mark.usefixtures("cli")
@pytest.mark.parametrize("kind", ["table", "log"])
@pytest.mark.parametrize(
    ("policy", "exact"), [("uniform", 0.5), ({"kind": "epsilon_greedy", "epsilon": 0.5}, 0.75)]
)
def test_a_random_action_is_any_of_the_environments(kind, policy, exact):
    found = audited(fork(kind) | {"policy": policy}, ONLY_X)
    assert found.coverage.low <= exact <= found.coverage.high
    assert found.verdict == "fails" and found.corrected.low <= -5


@pytest.mark.parametrize("gamma", [0.9, 1 - 1e-9, 1 - 1e-12])
def test_the_bounds_on_the_value_error_survive_rounding(gamma):
    true, fitted = (cases.config(cases.single([r], [1], gamma, 2)) for r in (0, 1.1))
    bounds, exact = (
        audited(true, fitted).diagnosis.value_error_bounds,
        Fraction(1.1) / (1 - Fraction(gamma)),
    )
    assert bounds.low <= exact <= bounds.high < exact * 1.000001


@pytest.mark.parametrize("lost", ["(s'=2)", "(s'=2); [back] s=2 -> (s'=0)"])
def test_a_run_that_never_reaches_its_target_is_not_taken_to_have_ended(tmp_path, lost):
    """Half of the runs idle in s=2, where they pay nothing and have an infinite total."""
    pytest.importorskip("stormpy")
    commands = f"[] s=0 -> 0.5:(s'=1) + 0.5:(s'=2); [] s=1 -> (s'=1); [stay] s=2 -> {lost};"
    text = f'mdp module m s:[0..2] init 0; {commands} endmodule rewards "c" s=0:1; endrewards'
    (tmp_path / "m.nm").write_text(text)
    model = {"kind": "prism", "path": tmp_path / "m.nm", "until": "s=1"}
    config = {"model": model, "gamma": 1, "policy": {"kind": "table", "actions": {"s=2": "stay"}}}
    with pytest.raises(InputError, match=r"for ever"):
        audited(config, config)
    assert audited(config | {"horizon": 9}, config).verdict == "holds"


@pytest.mark.parametrize(("seed", "scale", "verdict"), [(0, 0.996, "fails"), (2, 0.9962, "holds")])
def test_a_model_that_is_nearly_right_gets_a_verdict(seed, scale, verdict):
    """The two misses add up to within 1% of delta, so each must be refined more than once."""
    rng = np.random.default_rng(seed)
    chances, rewards = rng.dirichlet([0.7] * 3, (3, 2)), rng.normal(size=(3, 2, 3))

    def config(paid):
        rows = [[*at, chances[at].item(), paid[at].item()] for at in np.ndindex(3, 2, 3)]
        keys = {"gamma": 0.9, "horizon": 25, "policy": "uniform", "budget": 0.2}
        return {"model": {"kind": "table", "rows": rows}, **keys}

    found = audited(config(rewards), config(scale * rewards))
    assert found.verdict == verdict and found.coverage.low == pytest.approx(0.95, abs=5e-4)
