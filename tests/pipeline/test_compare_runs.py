"""`compare` for files, lists and agents."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import norm

import returnci

HARD = np.random.default_rng(0).normal(300, 60, 200).round()  # what OLD earns on each seed
AGENTS = """
def steady(observation):
    return int(observation[2] + observation[3] > 0)

def shaky(observation):
    return int(observation[2] > 0)
"""


def write(name, returns, seeds=None, header="seed,return"):
    rows = [f"{x}" for x in returns] if seeds is None else map("{},{}".format, seeds, returns)
    Path(name).write_text("\n".join(["return" if seeds is None else header, *rows, ""]))
    return name


def compare(cli, *arguments, code=0):
    return cli.json("compare", *arguments, "--no-plots", code=code)


def test_a_seed_column_pairs_the_runs_in_any_order(cli):
    order = np.random.default_rng(1).permutation(200)
    new = write("new.csv", HARD[order] + 15, [f"{seed}.0" for seed in order])
    old = write("old.csv", HARD, range(200))
    paired = compare(cli, new, old, "--at-least", 250)
    assert (paired["verdict"], paired["pairs"]) == ("certified", 200)
    assert paired["run_better"]["low"] > 0.98
    assert paired["old"]["misses"] == (HARD < 250).sum()
    assert paired["new"]["mean"] == pytest.approx(HARD.mean() + 15)
    assert paired["new"]["best"]["low"] == returnci.interval(HARD + 15).low
    apart = compare(cli, new, old, "--at-least", 250, "--set", "model.ignore=seed", code=3)
    assert (apart["verdict"], apart["pairs"]) == ("undecided", None)
    assert apart["run_better"]["low"] < norm.cdf(15 / 60 / 2**0.5) < apart["run_better"]["high"]
    assert compare(cli, old, new, "--at-least", 250, code=3)["verdict"] == "refuted"


@pytest.mark.parametrize(
    ("seeds", "pairs", "note"),
    [
        (range(190, 390), None, "Only 10 seeds are in both"),
        (range(200, 400), None, "No seed is in both"),
    ],
)
def test_seeds_that_only_partly_agree(cli, seeds, pairs, note):
    found = compare(cli, write("a.csv", HARD, range(200)), write("b.csv", HARD[::-1], seeds))
    assert found["pairs"] == pairs
    assert note in " ".join(found["notes"])


@pytest.mark.parametrize("kept", [np.flatnonzero(HARD > 250), np.arange(199), np.arange(50, 200)])
def test_runs_that_crashed_cannot_drop_out_of_the_pairs(cli, kept):
    files = write("a.csv", HARD[kept], kept), write("b.csv", HARD, range(200))
    assert "NEW lacks the seed" in cli.error("compare", *files, "--at-least", 250)
    assert "OLD lacks the seed" in cli.error("compare", *files[::-1])


def test_runs_stay_paired_where_the_guarantee_is_withheld():
    learning = HARD + np.arange(200)
    found = returnci.compare(learning + 1, learning, paired=True)
    assert (found.withheld, found.pairs) == (True, 200)


def test_lists_that_were_sorted_apart_are_no_pairs():
    with pytest.raises(returnci.InputError, match="in order of size"):
        returnci.compare(np.sort(HARD[::-1] + 1), np.sort(HARD), paired=True)


@pytest.mark.parametrize("seeds", [[42] * 200, ["", *range(1, 200)]])
def test_shared_seeds_that_name_no_run_are_refused(cli, seeds):
    files = write("a.csv", HARD + np.arange(200) / 256, seeds), write("b.csv", HARD, range(200))
    assert "the pairs are unknown" in cli.error("compare", *files)


@pytest.mark.parametrize("spelling", ['"{:,}"', "{:08}", "{:.3f}", "{:.18e}"])
def test_a_seed_is_the_same_however_it_is_spelled(cli, spelling):
    seeds = range(0, 20_000, 1_000)
    files = write("a.csv", HARD[:20], map(spelling.format, seeds)), write("b.csv", HARD[:20], seeds)
    assert compare(cli, *files)["pairs"] == 20


def test_the_episodes_of_two_logs_are_paired(cli):
    for name, seeds, more in (("a.csv", range(60), 1), ("b.csv", range(59, -1, -1), 0)):
        rows = (f"{s},{HARD[s]},0\n{s},{more},1\n" for s in seeds)
        Path(name).write_text("seed,reward,terminated\n" + "".join(rows))
    found = compare(cli, "a.csv", "b.csv", "--set", "gamma=0.9")
    assert (found["pairs"], found["run_better"]["high"]) == (60, 1)
    assert found["run_better"]["low"] > 0.93


@pytest.mark.parametrize("seeds", [None, range(200)])
def test_one_file_twice_has_no_winner(cli, seeds):
    found = compare(cli, *[write("a.csv", HARD, seeds)] * 2, "--at-least", 250, code=3)
    assert found["miss_difference"]["low"] == -found["miss_difference"]["high"] < 0
    assert found["run_better"]["low"] < 0.5 < found["run_better"]["high"]
    assert "very same returns" in " ".join(found["notes"])


def test_a_finding_on_one_side_withholds_all(cli):
    files = write("a.csv", HARD + 900), write("b.csv", HARD + 2 * np.arange(200))
    found = compare(cli, *files, "--at-least", 800, code=3)
    assert [each["kind"] for each in found["findings"]] == ["drift"]
    assert found["notes"][0].startswith("OLD: ")
    assert found["verdict"] == "undecided"
    assert found["miss_difference"] == {"low": -1, "high": 1}
    assert found["run_better"] == {"low": 0, "high": 1}
    assert found["new"]["best"]["low"] is None
    assert cli("compare", *files, "--no-plots").stdout.startswith("Nothing was established")


def test_cut_runs_count_against_the_verdict(cli):
    new = write(
        "a.csv", [f"500,{int(i % 2)}" for i in range(100)], range(100), "seed,return,truncated"
    )
    old = write("b.csv", ["500,0"] * 100, range(100), "seed,return,truncated")
    flags = new, old, "--at-least", 195, "--margin", 0.05, "--set"
    assert compare(cli, *flags, "model.truncation=end")["verdict"] == "certified"
    cut = compare(cli, *flags, "model.truncation=cut", code=3)
    assert (cut["verdict"], cut["new"]["misses"], cut["new"]["mean"]) == ("undecided", 50, None)


def test_lower_is_better_for_a_ceiling_or_a_cost(cli):
    files = [write(n, HARD + x, range(200), "seed,cost") for n, x in (("a.csv", 0), ("b.csv", 30))]
    costs = *files, "--set", "model.columns.return=cost"
    assert "no `objective` is given" in cli.error("compare", *costs)
    for flags in (("--at-most", 350), ("--set", "objective=minimize")):
        assert compare(cli, *costs, *flags)["run_better"]["low"] > 0.98


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--at-least", 1, "--at-most", 2), "only one of --at-least and --at-most"),
        (("--margin", 0.1), "Give --at-least or --at-most"),
        (("--at-least", 1, "--margin", 2), "such as 0.02"),
        (("--at-least", 1, "--margin", "nan"), "such as 0.02"),
        (("--set", "quantiles=[0.1]"), "`compare` does not read it"),
    ],
)
def test_bad_flags_are_refused(cli, flags, message):
    assert message in cli.error("compare", *[write("a.csv", HARD)] * 2, *flags)


def test_a_model_against_data_is_refused():
    with pytest.raises(returnci.NotApplicable, match="one is a model and the other is data"):
        returnci.compare({"model": "peak_control", "gamma": 0.9}, HARD)


def test_lists_in_python():
    found = returnci.compare(HARD + 15, list(HARD), at_least=250, paired=True, delta=0.1)
    assert found
    assert (found.delta, found.to_dict()["pairs"]) == (0.1, 200)
    assert "only OLD in" in found._repr_html_()
    assert not returnci.compare(HARD + 15, HARD, at_least=250)
    assert returnci.compare([1], [2]).new.best.low == -np.inf
    with pytest.raises(returnci.InputError, match="two lists of the same length"):
        returnci.compare(HARD, HARD[1:], paired=True)
    with pytest.raises(returnci.InputError, match="old: the return at position 0 is nan"):
        returnci.compare(HARD, [np.nan])


def test_agents_share_their_seeds_and_the_folder_repeats_the_run(cli):
    Path("agents.py").write_text(AGENTS)
    for seed, name in enumerate(("steady", "shaky")):
        Path(f"{name}.yaml").write_text(
            "model: {kind: gymnasium, id: CartPole-v1, options: {render_mode: null}}\n"
            f"policy: {{kind: python, function: 'agents:{name}'}}\n"
            f"gamma: 0.99\nhorizon: 60\nsimulation: {{trajectories: 40, seed: {seed}}}\n"
        )
    found = cli.json("compare", "steady.yaml", "shaky.yaml", "--at-least", 40)
    assert (found["verdict"], found["pairs"]) == ("certified", 40)
    folder = Path("outputs/steady-vs-shaky")
    assert json.loads((folder / "comparison.json").read_text()) == found
    page = (folder / "report.html").read_text()
    assert page.count("<img") == 2
    assert "returnci compare new.yaml old.yaml --at-least 40" in page
    assert str(Path.cwd()) not in page + json.dumps(found)
    again = compare(cli, folder / "new.yaml", folder / "old.yaml", "--at-least", 40, "--out", "b")
    assert again["miss_difference"] == found["miss_difference"]
    itself = compare(cli, "shaky.yaml", "shaky.yaml")["run_better"]
    assert 0.44 < itself["low"] < 0.5 < itself["high"] < 0.56  # Every pair is a tie.


def test_agents_that_cannot_be_paired_get_other_seeds(cli, monkeypatch):
    monkeypatch.setattr("returnci.model.environments.stepping.seeds_each", lambda env: False)
    Path("agents.py").write_text(AGENTS)
    model = {"kind": "gymnasium", "id": "CartPole-v1"}
    policy = {"kind": "python", "function": "agents:shaky"}
    config = {"model": model, "policy": policy, "gamma": 1, "simulation": {"trajectories": 10}}
    found = returnci.compare(config, config)
    assert found.pairs is None
    assert found.new.returns.tolist() != found.old.returns.tolist()
