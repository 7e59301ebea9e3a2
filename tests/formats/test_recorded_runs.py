"""What a file's other columns show about its runs is used, or the file is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from logs import write

import returnci
from returnci.core.results import Range
from returnci.formats.log_file import Reading, read_log
from returnci.formats.returns_file import read_returns
from returnci.samples.log import episodes

VARIED = np.random.default_rng(0).normal(200, 20, 100).round(2).tolist()
STEP = "state reward next_state terminated"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(names, rows):
    return write(Path("f.csv"), names.split(), rows)


def gate(cli, limit, *settings, path="f.csv", code=0):
    settings = [part for each in settings for part in ("--set", each)]
    return cli.json("certify", path, "--at-least", limit, *settings, code=code)


def refusal(cli, *settings, path="f.csv"):
    settings = [part for each in settings for part in ("--set", each)]
    return " ".join(cli.error("certify", path, "--at-least", 1, *settings).split())


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("seed return", [(7, 200)] * 300),
        ("episode seed return", [(run, 7, 200) for run in range(300)]),
        ("Episode return", [(1, 200)] * 300),
        ("seed return", [(run % 20, VARIED[run % 20]) for run in range(300)]),
        ("episode return", [*enumerate(VARIED), *[(5, VARIED[5])] * 10]),
        (f"seed {STEP}", [(7, "a", 200, "b", True)] * 300),
        ("episode reward terminated", [(t // 2 % 3, 100, t % 2) for t in range(600)]),
    ],
)
def test_one_run_is_not_counted_as_many(cli, names, rows):
    table(names, rows)
    found = gate(cli, 100, "gamma=1", code=3)
    assert (found["verdict"], found["findings"][0]["kind"]) == ("undecided", "repeated_runs")
    assert cli.json("run", "f.csv", "--no-plots", "--set", "gamma=1")["best"]["low"] is None


@pytest.mark.parametrize(
    ("names", "rows"),
    [
        ("episode seed return", [(run, run, 200) for run in range(100)]),
        ("episode worker return", [(run % 50, run // 50, 200) for run in range(100)]),
        ("seed return", [(7, x) for x in sorted(np.round(VARIED, -1))]),
        ("episode return", [(run % 50, x) for run, x in enumerate(VARIED)]),
        (
            "policy count truncated return",
            [("New" if x > 200 else "new", 1, False, x) for x in VARIED],
        ),
    ],
)
def test_separate_runs_of_one_policy_pass(cli, names, rows):
    table(names, rows)
    assert gate(cli, 100)["runs"] == 100


@pytest.mark.parametrize("name", ["policy", "Agent", "checkpoint_id", "model"])
@pytest.mark.parametrize("log", [False, True])
def test_policies_are_not_pooled(cli, name, log):
    rows = [(who, x * (who == "new"), True) for x in VARIED for who in ("new", "old")]
    table(f"{name} {'reward' if log else 'return'} terminated", rows)
    message = refusal(cli, "gamma=1")
    assert "line 3" in message and "model.where" in message
    assert gate(cli, 100, "gamma=1", f"model.where.{name}=new")["runs"] == 100
    assert gate(cli, 100, "gamma=1", f"model.ignore=[{name}]", code=3)["misses"] == 100


@pytest.mark.parametrize("name", ["eval/mean_reward", "rollout/ep_rew_mean", "AverageReturn"])
def test_means_are_not_runs(cli, name):
    table(f"{name} mean_wait", [(x, x) for x in VARIED])
    assert "averages of many runs" in refusal(cli, f"model.columns.return={name}")
    assert gate(cli, 100, "model.columns.return=mean_wait")["runs"] == 100


@pytest.mark.parametrize("name", ["truncated", "timeout", "TimeLimit.truncated", "terminated"])
def test_a_run_that_was_stopped_needs_truncation(cli, name):
    rows = [(x, (run % 10 == 3) != (name == "terminated")) for run, x in enumerate(VARIED)]
    table(f"return {name}", rows)
    assert "line 5" in refusal(cli) and "model.truncation" in refusal(cli)
    assert gate(cli, 100, "model.truncation=end")["misses"] == 0
    cut = gate(cli, 100, "model.truncation=cut", code=3)
    assert (cut["verdict"], cut["misses"], cut["runs"]) == ("undecided", 10, 100)
    assert gate(cli, 100, "model.truncation=cut", "model.return_range=[100,300]")["misses"] == 0


def test_a_run_that_equals_the_sum_of_the_rest_is_a_run(cli):
    table("return", [(-1,)] * 100 + [(-100,)])
    found = gate(cli, -50, "delta=0.03", code=3)
    assert (found["verdict"], found["misses"], found["runs"]) == ("undecided", 1, 101)
    table("episode return", enumerate([*VARIED, sum(VARIED)]))
    assert gate(cli, 100)["runs"] == 101


@pytest.mark.parametrize("name", ["count", "Weight", "n"])
def test_a_row_may_stand_for_many_runs(cli, name):
    table(f"return {name}", [(200, 450), (0, 100), (-5, 0), (150, 450)])
    assert "model.columns.count" in refusal(cli) and "model.ignore" in refusal(cli)
    found = gate(cli, 100, f"model.columns.count={name}", code=3)
    assert (found["verdict"], found["misses"], found["runs"]) == ("refuted", 100, 1000)
    assert gate(cli, 100, f"model.ignore=[{name}]", code=3)["runs"] == 4


@pytest.mark.parametrize(
    ("count", "message"), [(0.5, "line 3"), (-1, "line 3"), (10**15, "10,000,000 runs")]
)
def test_counts_are_whole_and_limited(cli, count, message):
    table("return count", [(1, 5), (2, count)])
    assert message in refusal(cli, "model.columns.count=count")


def test_a_log_takes_no_counts(cli):
    table(f"{STEP} count", [("a", 1, "b", True, 30), ("a", 0, "b", True, 70)])
    assert "line 2, column count" in refusal(cli, "gamma=1")


def monitor_text(returns, task="CartPole-v1", opened=1.7e9):
    rows = "".join(f"{x},{int(x)},{run / 4}\r\n" for run, x in enumerate(returns))
    return f"#{json.dumps({'t_start': opened, 'env_id': task})}\nr,l,t\r\n{rows}"


@pytest.mark.parametrize("copies", [1, 80])  # A long file takes a short cut.
@pytest.mark.parametrize("row", ["20", "200.0,2", "200.0,200,1200.0,200,3.5\n", "00.0,200,3.5\n"])
def test_a_torn_monitor_row_is_refused(cli, row, copies):
    Path("f.csv").write_text(monitor_text(VARIED * copies) + row)
    assert f"line {100 * copies + 3}" in refusal(cli)


def test_a_monitor_shows_that_a_rise_is_no_sorting(cli):
    Path("f.csv").write_text(monitor_text(sorted(VARIED)))
    assert gate(cli, 100, code=3)["findings"][0]["kind"] == "drift"
    table("r l t", sorted((x, 200, run) for run, x in enumerate(VARIED)))
    assert gate(cli, 100)["runs"] == 100


def test_what_is_said_of_rewards_holds_without_states_too(cli):
    table("reward terminated", [(1, False), (1, True)] * 60)
    assert "line 2, column reward" in refusal(cli, "gamma=1", "model.rewards=terminal")
    assert "model.rewards" in refusal(cli, "gamma=1", "model.rewards=fixed")
    table("reward terminated", [(0, False), (2, True)] * 60)
    known = "model.rewards=terminal", "model.reward_range=[1,5]"
    assert gate(cli, 2, "gamma=1", *known)["misses"] == 0


@pytest.mark.parametrize("path", ["logs", "f.csv"])
@pytest.mark.parametrize(
    ("gain", "seeds", "found"),
    [(0, range(16), []), (5, range(16), ["drift"]), (0, [0, 1, 0, 2, 3], ["repeated_runs"])],
)
def test_monitors_that_ran_side_by_side_are_checked_together(cli, path, gain, seeds, found):
    Path("logs").mkdir()
    for worker, seed in enumerate(seeds):
        text = monitor_text(
            np.random.default_rng(seed).normal(200 + gain * np.arange(14), 20).tolist()
        )
        Path(f"logs/{worker}.monitor.csv").write_text(text)
        with Path("f.csv").open("a") as joined:
            joined.write(text)
    findings = gate(cli, -100, path=path, code=3 if found else 0).get("findings", [])
    assert [each["kind"] for each in findings] == found


def test_a_column_that_was_checked_is_not_called_unread():
    rows = [(seed, "a", "x", each) for seed, each in enumerate(VARIED)]
    found = read_returns(table("seed model remark return", rows))
    assert found.notes == ("Not read in f.csv: column 'remark'.",)


def test_monitor_files_are_read_together(cli):
    Path("logs").mkdir()
    parts = [monitor_text(VARIED[:30]), monitor_text([]), monitor_text(VARIED[30:], opened=2e9)]
    for worker, text in enumerate(parts):
        Path(f"logs/{worker}.monitor.csv").write_text(text)
    Path("f.csv").write_text("".join(parts))
    for path in ("f.csv", "logs"):
        assert read_returns(Path(path)).returns.tolist() == VARIED
        assert gate(cli, 100, path=path)["runs"] == 100
        assert cli.json("run", path, "--no-plots")["best"]["low"] == sorted(VARIED)[1]
    Path("logs/3.monitor.csv").write_text(monitor_text(VARIED, "Acrobot-v1"))
    assert "several environments" in refusal(cli, path="logs")
    assert "several environments" in refusal(cli, "model.where={l: 200}", path="logs")


def test_an_export_has_rows_that_log_something_else(cli):
    rows = [row for run, x in enumerate(VARIED) for row in ((run, 0.5, ""), (run, "", x))]
    table("Step loss return", rows)
    assert read_returns(Path("f.csv")).returns.tolist() == VARIED
    table("Step loss return", [(step, 0.5, x) for step, _, x in rows])
    assert read_returns(Path("f.csv")).returns.tolist() == VARIED
    for names, crashed in (("episode length", (100, 3)), ("other exit_code", ("", 137))):
        runs = [(run, 9 if "length" in names else "", x) for run, x in enumerate(VARIED)]
        table(f"{names} return", [*runs, (*crashed, "")])
        assert "line 102" in refusal(cli)


@pytest.mark.parametrize("states", [(), ("a", "a")])
def test_a_lost_life_is_not_a_run(cli, states):
    names = "reward terminated" + " state next_state" * bool(states)
    rows = [(game, -1, t % 4 == 3, *states) for game in range(60) for t in range(12)]
    table(f"episode {names}", rows)
    assert "line 6" in refusal(cli, "gamma=1") and "lost life" in refusal(cli, "gamma=1")
    assert gate(cli, -4, "gamma=1", "model.ignore=[episode]")["runs"] == 180
    table(f"lives {names}", [(3 - (t % 12 + 1) // 4, *row[1:]) for t, row in enumerate(rows)])
    assert "line 5, column lives" in refusal(cli, "gamma=1")


@pytest.mark.parametrize("states", [(), ("a", "a")])
@pytest.mark.parametrize(
    ("clock", "message"),
    [
        (lambda run, t: 2 * t, "line 3, column step: the step before this one is missing"),
        (lambda run, t: 5 + t, "line 2, column step: the episode begins here"),
        (lambda run, t: t + (run == 9), "line 56, column step: the episode begins here"),
        (lambda run, t: 5 - t, "line 3, column step: this step's number is no later"),
        (lambda run, t: t, None),
        (lambda run, t: t + 1, None),
        (lambda run, t: 5000 + 7 * run + t, None),
        (lambda run, t: 1000 * run, None),
    ],
)
def test_the_steps_of_a_log_are_all_there(cli, states, clock, message):
    names = "step reward terminated" + " state next_state" * bool(states)
    table(names, [(clock(run, t), -1, t == 5, *states) for run in range(60) for t in range(6)])
    if message:
        assert message in refusal(cli, "gamma=1")
    assert gate(cli, -6, "gamma=1", *["model.ignore=[step]"] * bool(message))["runs"] == 60


def test_monitor_uses_the_steps_of_the_log(cli):
    write(
        Path("m.csv"),
        ["step", "state", "next_state", "probability", "reward"],
        [(0, "a", "a", 1, 1), (3, "a", "a", 1, 5)],
    )
    Path("m.yaml").write_text("model: {kind: table, path: m.csv}\ngamma: 1\nhorizon: 6\n")
    for first, rewards, step in ((3, (5, 5, 5), None), (3, (1, 1, 1), 1), (2, (1, 5, 1), 3)):
        rows = [(first + t, "a", reward, "a") for t, reward in enumerate(rewards)]
        table("step state reward next_state", rows)
        found = cli.json("monitor", "m.yaml", "f.csv", "--no-plots", code=3 if step else 0)
        assert found["step"] == step
    table("step state reward next_state", [(3, "a", 5, "a"), (5, "a", 5, "a")])
    assert "line 3, column step" in cli.error("monitor", "m.yaml", "f.csv")


def test_a_log_leads_with_the_method_that_can_establish_something():
    """Thirteen steps of -1, and a logger that stopped in the middle of the last run."""
    rows = [(t, -1, t + 1, t == 12) for _ in range(30) for t in range(13)][:-5]
    support = write(Path("s.csv"), ("state", "next_state"), [(t, t + 1) for t in range(13)])
    model = {"kind": "log", "path": table(STEP, rows), "reward_range": [-1, 0]}
    model |= {"support": support, "rewards": "fixed"}
    config = {"model": model, "gamma": 1, "horizon": 100, "side": "lower", "start": 0}
    found = returnci.run(config)
    assert found.intervals["order_statistics"].low == -100
    assert (found.best.method, found.best.low) == ("robust", -13)
    assert returnci.run(config | {"delta": 0.1}).best.method == "order_statistics"


def test_propensities_may_be_densities(cli):
    rows = [(x, True, 4.0, 4.0) for x in VARIED * 20]
    table("reward terminated propensity target_propensity", rows)
    dense = gate(cli, 100, "gamma=1")
    table("reward terminated propensity target_propensity", [(*r[:2], 0.5, 0.5) for r in rows])
    assert dense["miss_probability"] == gate(cli, 100, "gamma=1")["miss_probability"]
    table(f"{STEP} action propensity", [("a", 1, "b", True, "x", 4.0)] * 9)
    assert "line 2, column propensity" in refusal(cli, "gamma=1", "policy=uniform")


PLAIN = {
    "constant": lambda rng, size: np.full(size, rng.choice([-1, 0, 1, 500])),
    "sparse": lambda rng, size: 1 * (rng.random(size) < rng.choice([0.02, 0.1, 0.5, 0.95])),
    "sorted": lambda rng, size: np.sort(rng.normal(50, 20, size).round(rng.integers(4))),
    "small whole numbers": lambda rng, size: rng.integers(-3, 4, size),
    "heavy tails": lambda rng, size: (rng.pareto(0.8, size) + 1).round(rng.integers(3)),
}


@pytest.mark.parametrize("law", PLAIN)
def test_plain_returns_are_read_whole(law):
    rng = np.random.default_rng(1)
    for _ in range(60):
        returns = PLAIN[law](rng, rng.integers(1, 120)).tolist()
        rows = [(x, run, 1000 + run) for run, x in enumerate(returns)]
        width = rng.choice([1, 1, 2, 3])
        path = write(
            Path("f.csv"), ("return", "episode", "seed")[:width], [r[:width] for r in rows]
        )
        assert read_returns(path).returns.tolist() == returns


def plain_log(rng, law):
    """Its header, its rows and each episode's length."""
    count, states = rng.integers(2, 60), rng.choice([1, 3])
    shapes = (
        rng.geometric(0.3, count),
        rng.integers(1, 9, count),
        np.full(count, rng.integers(1, 7)),
    )
    lengths = shapes[rng.integers(3)].tolist()
    reward, rows = iter(PLAIN[law](rng, sum(lengths)).tolist()), []
    for run, length in enumerate(lengths):
        path = [0, *rng.integers(states, size=length)]
        rows += [
            (path[t], next(reward), path[t + 1], t == length - 1, t, run) for t in range(length)
        ]
    width = rng.integers(4, 7)
    return (*STEP.split(), "step", "episode")[:width], [row[:width] for row in rows], lengths


@pytest.mark.parametrize("law", PLAIN)
def test_plain_logs_are_read_whole(law):
    rng = np.random.default_rng(2)
    for _ in range(30):
        header, rows, lengths = plain_log(rng, law)
        path, paid = write(Path("f.csv"), header, rows), [row[1] for row in rows]
        for reading in (Reading(), Reading(states=False)):
            found = episodes(
                read_log(path, Range(-1e9, 1e9), "random", None, None, reading=reading)
            )
            assert (np.diff(found.first).tolist(), found.reward.tolist()) == (lengths, paid)
