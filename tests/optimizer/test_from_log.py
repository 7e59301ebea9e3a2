"""A policy that is chosen on a log, against its exact law in the environment behind the log."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import returnci
from returnci.core.errors import NotApplicable

LOGS, STEPS, ACTIONS = int(os.environ.get("LOGS", "4")), 6, 3
HEADER = "episode,state,action,reward,next_state,terminated"


def environment(rng):
    """By state and action, the chance of state 1, which pays 1. The actions are so alike that the
    luckiest in a log is seldom the best."""
    return rng.uniform(0.6, 0.85, (2, 1)) + rng.uniform(-0.03, 0.03, (2, ACTIONS))


def write_log(chances, episodes, rng, sign=1):
    state, lines = np.zeros(episodes, dtype=int), []
    for _ in range(STEPS):
        action = rng.integers(ACTIONS, size=episodes)
        after = 1 * (rng.random(episodes) < chances[state, action])
        lines.append([np.arange(episodes), state, action, sign * after, after, 0 * state])
        state = after
    rows = np.transpose(lines, (2, 0, 1)).reshape(-1, 6)
    np.savetxt("log.csv", rows, "%d", ",", header=HEADER, comments="")
    model = {"kind": "log", "path": "log.csv", "reward_range": sorted([0, sign]), "states": [0, 1]}
    objective = "maximize" if sign > 0 else "minimize"
    return {"model": model, "gamma": 1, "horizon": STEPS, "start": 0, "objective": objective}


def law_of(chances, policy):
    """Of the total, under the rows of a policy's file."""
    columns, weights = policy.columns(), np.zeros((2, ACTIONS))
    weights[columns["state"], columns["action"]] = columns.get("probability", 1)
    rising, mass = (weights * chances).sum(axis=1), np.zeros((2, STEPS + 1))
    mass[0, 0] = 1
    for _ in range(STEPS):
        mass = np.array([(1 - rising) @ mass, np.roll(rising @ mass, 1)])
    return mass.sum(axis=0)


def test_the_floor_of_the_chosen_policy_holds_in_the_environment(cli):
    misses, short = [], []
    for seed in range(LOGS):
        rng, sign = np.random.default_rng(seed), (1, -1)[seed % 2]
        chances = environment(rng)
        config = write_log(chances, 1500, rng, sign) | {"delta": 0.2}
        found = returnci.optimize(config)
        law = law_of(chances, found.policy)
        misses.append(law[: round(sign * found.guaranteed)].sum())
        short.append(np.searchsorted(law.cumsum(), 0.2) - sign * found.guaranteed)
        behind = sign * found.guaranteed < sign * found.baseline.guaranteed
        assert behind == any("no reason to change" in note for note in found.notes)
        assert found.about == "environment"
        assert found.unbeatable is None
        assert sign * found.mean == pytest.approx(law @ np.arange(len(law)), abs=0.3)
    print(f"mean miss {np.mean(misses):.4f}, most {max(misses):.4f}, short by {np.mean(short):.2f}")
    assert np.mean(misses) <= 0.2
    assert np.mean(np.array(misses) > 0.16) <= 0.04  # The sets have a fifth of delta.
    assert max(short) <= 2


def cliff_log(episodes, exploring):
    """Along the edge of CliffWalking, with a random action in so many of the steps."""
    rng, parts = np.random.default_rng(0), []
    run, state = np.arange(episodes), np.full(episodes, 36)
    while len(run):
        row, column = np.divmod(state, 12)
        action = np.select([row == 3, (column == 11) | (row < 2)], [0, 2], 1)
        action = np.where(rng.random(len(run)) < exploring, rng.integers(4, size=len(run)), action)
        row = np.clip(row + (action == 2) - (action == 0), 0, 3)
        after = 12 * row + np.clip(column + (action == 1) - (action == 3), 0, 11)
        fell, done = (after > 36) & (after < 47), after == 47
        after[fell] = 36
        parts.append(np.column_stack([run, state, action, -1 - 99 * fell, after, done]))
        run, state = run[~done], after[~done]
    rows = np.vstack(parts)
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    Path("log.csv").write_text("\n".join([HEADER, *(",".join(map(str, x)) for x in rows.tolist())]))
    model = {"kind": "log", "path": "log.csv", "reward_range": [-100, -1]}
    Path("cliff.yaml").write_text(json.dumps({"model": model, "gamma": 1, "side": "lower"}))


def test_exploring_episodes_of_the_cliff_prove_its_shortest_path(cli):
    cliff_log(10_000, 0.1)
    found = cli.json("optimize", "cliff.yaml", "--no-plots")
    assert (found["guaranteed"], found["unbeatable"], found["mean"]) == (-13, None, -13)
    assert found["baseline"]["guaranteed"] < -100
    assert "Data cannot prove" in " ".join(found["notes"])


def test_run_and_certify_take_the_policy_back(cli):
    rng = np.random.default_rng(1)
    Path("c.yaml").write_text(json.dumps(write_log(environment(rng), 1500, rng, -1)))
    own = "--set", "policy={kind: table, path: outputs/c-optimized/policy.csv}"
    assert "for the logged policy" in cli("optimize", "c.yaml", "--no-plots").stdout
    ceiling = json.loads(Path("outputs/c-optimized/optimized.json").read_text())["guaranteed"]
    again = cli.json("run", "c.yaml", "--no-plots", "--set", "side=upper", *own)
    assert again["intervals"]["robust"]["high"] == ceiling
    chance = cli.json("optimize", "c.yaml", "--no-plots", "--at-most", ceiling)["guaranteed"]
    found = cli.json("certify", "c.yaml", "--at-most", ceiling, *own)
    assert found["miss_probability"]["high"] == pytest.approx(chance)


def test_too_little_data_gives_no_number_and_names_the_pairs(cli):
    cliff_log(50, 0.1)
    assert "state 35 with action 2 (50 samples)" in cli.error("optimize", "cliff.yaml")
    assert not Path("outputs/cliff-optimized").exists()
    with pytest.raises(NotApplicable, match="the best CVaR is not sought"):
        returnci.optimize("cliff.yaml", criterion="cvar")


def test_a_system_that_changed_gives_no_number(cli):
    """The pooled log would prove a floor of 2, which the system now misses in a third of runs."""
    rng, lines = np.random.default_rng(0), [HEADER]
    for part, (chance, episodes) in enumerate([(0.9, 1200), (0.35, 300)]):
        config = write_log(np.full((2, ACTIONS), chance), episodes, rng)
        lines += [f"{part}-{line}" for line in Path("log.csv").read_text().splitlines()[1:]]
    Path("log.csv").write_text("\n".join(lines))
    for limit in (None, 2):
        with pytest.raises(NotApplicable, match="The runs are not alike"):
            returnci.optimize(config, at_least=limit)


def test_the_mean_of_a_long_run_counts_every_step(cli):
    model = {"kind": "log", "path": "log.csv", "reward_range": [0, 1], "states": [0]}
    rows = [f"0,0,0,{step % 2},0,0" for step in range(2000)]
    Path("log.csv").write_text("\n".join([HEADER, *rows]))
    found = returnci.optimize({"model": model, "gamma": 0.999, "tolerance": 0.3, "budget": 0.05})
    assert found.mean == pytest.approx(500)
