"""`monitor`: false alarms on the right model, and detection on a changed one."""

import math
from pathlib import Path

import numpy as np
import pytest
from logs import write

from returnci.checks.monitor import Run, monitor
from returnci.config.checking import monitor_run
from returnci.config.loading import load
from returnci.core.settings import Question
from returnci.model.mdp import MDP
from returnci.solver.rules import OPTIMAL, Terms
from returnci.systems.finite.model import Model

HEADER = ("state", "reward", "next_state")


def alarm_chances(tmp_path, p, truths, steps, side):
    """The exact chance of an alarm for a coin, whose band does not depend on the tosses."""
    model = {"kind": "table", "rows": [[0, 0, p, 1], [0, 0, 1 - p, 0]]}
    loaded = load({"model": model, "gamma": 1, "horizon": 100, "side": side})
    track = monitor_run(loaded, write(tmp_path / "run.csv", HEADER, [(0, 0, 0)] * steps)).track
    assert track.deviation[-1] == pytest.approx(-p * steps)
    for truth in truths:
        alive = [1.0]
        for t, (low, high) in enumerate(zip(track.low, track.high, strict=True), start=1):
            moved = zip([*alive, 0], [0, *alive], strict=True)
            alive = [
                (stay * (1 - truth) + rise * truth) * (low <= heads - p * t <= high)
                for heads, (stay, rise) in enumerate(moved)
            ]
        yield 1 - math.fsum(alive)


@pytest.mark.parametrize("side", ["both", "lower", "upper"])
@pytest.mark.parametrize("p", [0.01, 0.5])
def test_false_alarms_stay_under_delta_even_past_the_horizon(tmp_path, p, side):
    (chance,) = alarm_chances(tmp_path, p, [p], 600, side)
    assert 0.005 < chance <= 0.05


def test_a_changed_coin_is_detected(tmp_path):
    assert min(alarm_chances(tmp_path, 0.5, [0.25, 0.75], 100, "both")) > 0.95


def test_the_shipped_run_leaves_the_band(cli, configs):
    result = cli.json("monitor", configs / "machine.yaml", configs / "data/worn_run.csv", code=3)
    lines = Path("outputs/machine-monitor/band.csv").read_text().splitlines()[1:]
    rows = [list(map(float, line.split(","))) for line in lines]
    assert result["alarm"] and result["step"] == next(t for t, x, low, _ in rows if x < low)
    assert Path("outputs/machine-monitor/band.png").exists()
    # The first step stays good: 10 + gamma V(good) - V(good), with V(good) = 1823.21.
    assert rows[0][1] == pytest.approx(10 - 0.005 * 1823.21, abs=1e-3)


@pytest.mark.parametrize(
    ("row", "code", "message"),
    [
        ("good,run,10,worn,0", 0, "No alarm"),
        ("good,run,10,broken,0", 3, "step 2 of 2: the model rules out a step from 'good' to"),
        ("good,run,10,lost,0", 3, "rules out a step"),
        ("good,run,9,good,0", 3, "rules out a reward of 9"),
        ("good,service,10,good,0", 3, "never takes action 'service'"),
        ("good,run,10,good,1", 3, "never ends the run"),
        ("worn,service,2,good,0", 2, "line 3, column state: the row before leads to 'good'"),
        ("good,run,10,good,1\ngood,run,10,good,0", 2, "line 4: a second run begins"),
    ],
)
def test_what_the_model_rules_out(cli, configs, row, code, message):
    text = f"state,action,reward,next_state,terminated\ngood,run,10,good,0\n{row}\n"
    Path("run.csv").write_text(text)
    result = cli("monitor", configs / "machine.yaml", "run.csv", "--no-plots", code=code)
    assert message in result.output


def test_a_run_with_no_randomness_and_an_end(cli):
    rows = "[[a, b, 1, 0.1], [b, c, 1, 0.7]]"
    Path("c.yaml").write_text(f"model: {{kind: table, rows: {rows}, terminal: c}}\ngamma: 0.9\n")
    steps = [("a", 0.1, "b"), ("b", 0.7, "c"), ("c", 0, "c")]
    for length, code, step in ((2, 0, None), (3, 3, 2)):
        write(Path("run.csv"), HEADER, steps[:length])
        assert cli.json("monitor", "c.yaml", "run.csv", "--no-plots", code=code)["step"] == step


def test_an_approximate_model_is_refused(cli, configs):
    arguments = (configs / "example2.yaml", "run.csv", "--set", "model.cells=20")
    assert "approximates" in cli.error("monitor", *arguments)


def test_the_monitor_needs_no_config_or_file():
    coin = MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 1])
    subject, states = Model(coin, "coin").under(Terms(OPTIMAL, 1, 100)), [0] * 100
    fair, lucky = (Run(states, rewards, states) for rewards in (np.arange(100) % 2, np.ones(100)))
    assert not monitor(subject, Question(0.05), fair).alarm
    assert "above the centre" in monitor(subject, Question(0.05), lucky).reason
