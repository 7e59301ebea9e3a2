"""`certify` as a release gate: growing files, groups, the folder, replays and interruptions."""

import csv
import hashlib
import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import returnci

GATE = ("--at-least", 1)
AGENT = '''
import gymnasium, numpy as np
from pathlib import Path
from gate_settings import CHANCE

SCALE = float(Path(__file__).with_name("weights.txt").read_text())


class Draw(gymnasium.Env):
    """It pays the action, times a draw from the seed or from a generator that ignores it."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, own=False, stop=0):
        self.own, self.left = np.random.default_rng(1) if own else None, stop

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left -= 1
        if self.left == 0:
            raise KeyboardInterrupt
        return 0, {}

    def step(self, action):
        return 0, SCALE * (action + (self.own or self.np_random).random()), True, False, {}


gymnasium.registry.pop("Draw-v0", None)
gymnasium.register("Draw-v0", Draw, disable_env_checker=True)


def sure(observation):
    return 1


def never(observation):
    return 0


def unsure(observation):
    return int(np.random.random() > CHANCE)
'''


@pytest.fixture
def agent(cli):
    """A function that gives the arguments of a gate on one of the agents above."""
    Path("drawn.py").write_text(AGENT)
    Path("gate_settings.py").write_text("CHANCE = 0.2\n")
    Path("weights.txt").write_text("1")
    model = "model: {kind: gymnasium, id: Draw-v0}\ngamma: 1\nsimulation: {trajectories: 100}\n"
    Path("a.yaml").write_text(f"{model}policy: {{kind: python, function: 'drawn:sure'}}\n")

    def arguments(name, *keys):
        keys = (f"policy.function=drawn:{name}", *keys)
        return ("certify", "a.yaml", *GATE, *(word for key in keys for word in ("--set", key)))

    return arguments


def rows(path="gate/returns.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_folder_repeats_its_certificate_and_its_runs_read_back(cli, agent):
    first = cli.json(*agent("unsure"), "--out", "gate", code=3)
    written = {path.name for path in Path("gate").glob("[!.]*")}
    assert written == {"certificate.json", "report.html", "config.yaml", "returns.csv"}
    assert json.loads(Path("gate/certificate.json").read_text()) == first
    again = cli.json("certify", "gate/config.yaml", *GATE, "--out", "gate", code=3)
    read = cli.json("certify", "gate/returns.csv", *GATE, code=3)
    for key in ("verdict", "miss_probability", "runs", "misses"):
        assert first[key] == again[key] == read[key]
    page = Path("gate/report.html").read_text()
    assert (
        "Refuted: " in page and "config.yaml --at-least 1" in page and str(Path.cwd()) not in page
    )
    assert not Path("outputs").exists()


def test_the_agents_code_and_weights_are_hashed(cli, agent):
    def hashes(*names):
        return {n: "sha256:" + hashlib.sha256(Path(n).read_bytes()).hexdigest() for n in names}

    found = cli.json(*agent("sure"))["provenance"]
    assert found["code"] == hashes("drawn.py", "gate_settings.py")
    assert found["weights"] == hashes("weights.txt")


def test_an_agent_that_is_passed_in_python_has_its_file_hashed():
    env = gymnasium.make("CartPole-v1")
    found = returnci.certify(env, lambda _: 0, 1, at_least=195, sequential=True, rng=3)
    own = "sha256:" + hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    record = found.provenance
    assert (record["code"], record["seed"]) == ({Path(__file__).name: own}, 3)
    assert record["versions"]["gymnasium"] == gymnasium.__version__
    assert "env.reset" in found._repr_html_() and "--replay" not in found._repr_html_()


def test_two_saved_agents_cannot_share_their_statistics(cli):
    keys = "--set", "model.id=CartPole-v1", "--set", "policy.vecnormalize=new.pkl"
    assert "a config for each" in cli.error("compare", "new.zip", "old.zip", *keys)


def test_each_missed_seed_replays_its_run(cli, agent):
    found = cli.json(*agent("unsure"), "--out", "gate", code=3)
    missed = {int(row["seed"]): float(row["return"]) for row in rows() if float(row["return"]) < 1}
    assert found["missed_seeds"] == sorted(missed, key=missed.get) and not found["notes"]
    assert f"--replay {found['missed_seeds'][0]}" in cli(*agent("unsure"), code=3).stdout
    for seed in found["missed_seeds"][-3:]:
        assert cli.json(*agent("unsure"), "--replay", seed, code=3)["return"] == missed[seed]


def test_seeds_that_do_not_replay_are_pointed_out(cli, agent):
    assert "went otherwise" in cli(*agent("never", "model.options.own=true"), code=3).stdout


def test_copies_make_the_same_runs_in_the_same_order(cli, agent):
    cli(*agent("sure"), "--out", "one")
    found = cli.json(*agent("sure", "model.num_envs=8"), "--sequential", "--out", "gate")
    marked = [row | {"gate": "sequential"} for row in rows("one/returns.csv")]
    assert found["runs"] == 88 and rows() == marked[:88]


def test_copies_that_all_make_one_run_do_not_stop_a_gate_early(cli, agent):
    keys = "model.num_envs=90", "model.options.own=true", "simulation.trajectories=270"
    assert "made the same run" in cli.error(*agent("sure", *keys), "--sequential")


@pytest.mark.parametrize("flags", [(), ("--sequential",)])
def test_ctrl_c_keeps_the_runs_and_gives_no_verdict(cli, agent, flags):
    stopped = *agent("sure", "model.options.stop=81"), *flags
    cli(*stopped, code=130)
    assert not Path("gate").exists()
    found = cli.json(*stopped, "--out", "gate", code=130)
    assert (found["verdict"], found["findings"][0]["kind"]) == ("undecided", "interrupted")
    assert len(rows()) == found["runs"] == 80 and found["miss_probability"]["high"] == 1
    assert "Withheld" in cli("certify", "gate/returns.csv", *GATE, code=3).stdout
    assert cli.json("certify", "gate/returns.csv", *GATE, "--sequential", "--set", "delta=0.1")


def test_the_runs_of_a_sequential_gate_are_no_sample_of_a_fixed_size(cli, agent):
    cli(*agent("sure"), "--sequential", "--out", "gate")
    cli(*agent("sure"), "--out", "fixed")
    for command in (("certify",), ("compare", "--no-plots", "--margin", 0.1, "fixed/returns.csv")):
        found = cli.json(*command, "gate/returns.csv", *GATE, code=3)
        assert [each["kind"] for each in found["findings"]] == ["interrupted"]
    assert not cli.json("certify", "gate/returns.csv", *GATE, "--sequential")["notes"]


def test_the_runs_of_a_withheld_gate_stay_withheld(cli, agent):
    Path("drawn.py").write_text(AGENT.replace("reset(seed=seed)", "reset(seed=7)"))
    first = cli.json(*agent("sure"), "--out", "gate", code=3)
    for flags in ((), ("--sequential",)):
        read = cli.json("certify", "gate/returns.csv", *GATE, *flags, code=3)
        assert read["findings"][0]["kind"] == first["findings"][0]["kind"] == "repeated_runs"


@pytest.mark.parametrize(
    ("helper", "opening", "call"),
    [
        ("net.py", "import net", "net.ACTION"),
        ("net.py", "", "__import__('net').ACTION"),
        ("parts/net.py", "from parts import net", "net.ACTION"),
        ("src/net.py", "import sys; sys.path += [__file__[:-8] + 'src']; import net", "net.ACTION"),
    ],
)
def test_two_versions_of_an_agent_keep_their_own_modules(cli, agent, helper, opening, call):
    for version, action in (("new", 0), ("old", 1)):
        Path(version, helper).parent.mkdir(parents=True)
        Path(version, helper).write_text(f"ACTION = {action}")
        Path(version, "drawn.py").write_text(f"{AGENT}\n{opening}\nsure = lambda _: {call}")
        for name in ("a.yaml", "gate_settings.py", "weights.txt"):
            Path(version, name).write_text(Path(name).read_text())
    found = cli.json("compare", "new/a.yaml", "old/a.yaml", *GATE, "--no-plots", code=3)
    assert (found["verdict"], found["new"]["misses"], found["old"]["misses"]) == ("refuted", 100, 0)
    assert "net" not in sys.modules
    hashes = [set(found[side]["provenance"]["code"].values()) for side in ("new", "old")]
    assert (hashes[0] != hashes[1]) == bool(opening)


@pytest.mark.pays("sequential: the unread last line")
def test_the_unread_last_line_of_a_sorted_file_may_be_its_miss(cli):
    Path("sorted.csv").write_text("task,return\n" + "a,1\n" * 88 + "a,0")
    for flags in ((), ("--by", "task")):
        cli("certify", "sorted.csv", *GATE, "--sequential", *flags, code=3)
    Path("counts.csv").write_text("return,n\n1,300\n0,200")
    counted = "certify", "counts.csv", *GATE, "--sequential", "--set", "model.columns.count=n"
    assert "End the line" in cli.error(*counted)
    Path("counts.csv").write_text("return,n\n1,300\n0,200\n")
    assert cli.json(*counted, code=3)["verdict"] == "refuted"


@pytest.mark.parametrize("rest", ["1", "12.", "-", '"1', "120,5", "120,500,"])
def test_a_half_written_row_is_left_for_later(cli, rest):
    whole = "".join(f"120,500,{run + 1}\r\n" for run in range(89))
    Path("monitor.csv").write_text(f'#{{"t_start": 0}}\nr,l,t\r\n{whole}{rest}', newline="")
    found = cli.json("certify", "monitor.csv", "--at-least", 100, "--sequential")
    assert (found["runs"], found["misses"]) == (89, 0) and "no end yet" in found["notes"][0]


def monitor(path, lengths, ends):
    body = "".join(f"{-length},{length},{end}\n" for length, end in zip(lengths, ends, strict=True))
    Path(path).write_text(f'#{{"t_start": 0.0, "env_id": "None"}}\nr,l,t\n{body}')


@pytest.mark.pays("sequential: the runs under way")
def test_runs_that_are_still_under_way_count_at_their_worst(cli):
    """Of eight copies, seven are in a long run, and the last has made 100 short ones."""
    Path("logs").mkdir()
    for copy in range(8):
        count = 100 * (copy == 0)
        monitor(f"logs/{copy}.monitor.csv", [10] * count, range(1, count + 1))
    gate = "--at-least", -20, "--sequential"
    found = cli.json("certify", "logs", *gate, code=3)
    assert (found["runs"], found["misses"], found["verdict"]) == (100, 0, "undecided")
    assert found["miss_probability"]["high"] > 7 / 107
    assert cli.json("certify", "logs/0.monitor.csv", *gate)


def test_a_file_of_runs_made_side_by_side_must_say_how_many(cli):
    lengths = np.random.default_rng(0).integers(50, 100, (100, 4))
    order = np.argsort(ends := lengths.cumsum(axis=0).ravel())
    monitor("monitor.csv", lengths.ravel()[order], ends[order] / 1000)
    Path("workers.csv").write_text("worker,return\n0,1\n1,1\n")
    Path("overtaken.csv").write_text("episode,return\n1,1\n2,1\n4,1\n")
    gate = "--at-least", -100, "--sequential"
    for name in ("monitor.csv", "workers.csv", "overtaken.csv"):
        assert "model.num_envs" in cli.error("certify", name, *gate)
    assert (
        "3 that may still"
        in cli("certify", "monitor.csv", *gate, "--set", "model.num_envs=4").stdout
    )
    assert "only `certify --seq" in cli.error("run", "monitor.csv", "--set", "model.num_envs=4")


def test_a_growing_file_is_still_tested_for_drift(cli):
    rising = np.linspace(100, 200, 200) + np.random.default_rng(0).normal(0, 10, 200)
    np.savetxt("training.csv", rising, header="return", comments="")
    assert "Withheld" in cli("certify", "training.csv", *GATE, "--sequential", code=3).stdout


def test_groups_keep_their_names_as_text(cli):
    names = ["1.1", "1.10", "max", "# 2", "=A1", "<b>[red]\x1b[2J"]
    body = "".join(f"{name},{int(name != 'max')}\n" for _ in range(60) for name in names)
    Path("runs.csv").write_text(f"Policy,return\n{body}")
    arguments = "certify", "runs.csv", *GATE, "--by", "policy", "--out", "gate"
    found = cli.json(*arguments, code=3)
    verdicts = {name: each["verdict"] for name, each in found["groups"].items()}
    assert verdicts == {name: "refuted" if name == "max" else "certified" for name in names}
    shown, page = cli(*arguments, code=3).stdout, Path("gate/report.html").read_text()
    assert r"<b>[red]\x1b[2J" in shown and "&lt;b&gt;" in page and "--by policy" in page
    assert "\x1b" not in shown + page and not Path("gate/returns.csv").exists()


def test_what_cannot_be_done_is_refused_with_the_reason(cli):
    def error(name, *flags):
        return cli.error("certify", name, *GATE, *flags)

    Path("runs.csv").write_text("task,return\na,1\n ,1\n")
    Path("total.csv").write_text("task,return\na,1\na,2\nTotal,3\n")
    Path("log.csv").write_text("reward,terminated\n1,1\n")
    Path("model.yaml").write_text("model: peak_control\ngamma: 0.9\nhorizon: 3\n")
    Path("model.zip").write_text("no archive")
    np.savez("evaluations.npz", timesteps=[1], results=[[1, 2]])
    assert "line 3, column task: the run has no group" in error("runs.csv", "--by", "task")
    assert "line 4, column task: this may be a summary" in error("total.csv", "--by", "task")
    Path("cases.csv").write_text("task,return\na,1\nA,2\n")
    assert "line 3, column task: an earlier row spells" in error("cases.csv", "--by", "task")
    assert "Did you mean" in error("runs.csv", "--by", "tsak")
    assert "a row for each run" in error("model.yaml", "--by", "task")
    assert "counts whole runs" in error("log.csv", "--sequential", "--set", "gamma=1")
    assert "another policy" in error("evaluations.npz", "--sequential")
    assert "fixed beforehand" in error("runs.csv", "--sequential", "--for", "cvar")
    assert "runs an agent" in error("runs.csv", "--replay", 1)
    assert "not a Stable-Baselines3 agent" in error("model.zip", "--set", "model.id=CartPole-v1")
    plain, asked = (
        cli.json("certify", "model.yaml", "--at-least", -99, *flags)
        for flags in ((), ("--sequential",))
    )
    assert plain["miss_probability"] == asked["miss_probability"]
    assert "changes nothing" in asked["notes"][0]
