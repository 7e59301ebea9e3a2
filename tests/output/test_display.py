"""What people see: printed ends, the table by start state, and the figures."""

import csv
import math
import shutil
from dataclasses import replace
from pathlib import Path

import cases
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from oracle import Law

from paper import __main__
from returnci.config import asking
from returnci.config.loading import load
from returnci.core.results import Range
from returnci.output import text

numbers = st.floats(-1e30, 1e30)


@given(numbers, numbers)
def test_printed_ends_are_rounded_outward(a, b):
    low, high = text.ends(Range(min(a, b), max(a, b)))
    assert float(low) <= min(a, b) and max(a, b) <= float(high)


def test_a_large_offset_keeps_the_digits_that_differ():
    assert text.ends(Range(1e9 + 1.25, 1e9 + 13.25)) == ("1000000001.25", "1000000013.25")


def test_the_summary_leads_with_the_answer(cli, configs):
    lines = cli("run", configs / "example1.yaml", "--no-plots").stdout.splitlines()
    assert lines[0].startswith("With probability at least 95%, the return of one run over 100")
    assert [line[:4] for line in lines[2:5]] == ["CVaR", "Mean", "Bad "]
    rows = {line.split()[0]: line.split() for line in lines if line.startswith("  ")}
    assert rows["freedman"][1:3] == ["-400.12", "-54.659"]
    assert float(rows["freedman"][4]) == pytest.approx(2.2, abs=0.02)
    assert rows["sharp"][1] == "(best)"


def test_ends_by_start_state_are_those_of_a_run_from_there(cli):
    rows = [("a", "b", 0.3, 1), ("a", "a", 0.7, -2), ("b", "a", 0.5, 4), ("b", "end", 0.5, 0.5)]
    case = cases.process(rows, 0.9, 9)
    Path("two.yaml").write_text(yaml.safe_dump(cases.config(case, side="lower", delta=0.2)))
    assert "floor" in cli("run", "two.yaml", "--no-plots").stdout.split("start state")[1]
    table = list(csv.DictReader(Path("outputs/two/states.csv").read_text().splitlines()))
    assert [row["state"] for row in table] == ["a", "b"]
    for row in table:
        law = Law(replace(case, start={row["state"]: 1}))
        assert float(row["floor"]) == pytest.approx(law.quantile(0.2, -1))
        assert float(row["std"]) == pytest.approx(law.mean_and_std()[1])


@pytest.mark.parametrize(("budget", "noted"), [(1, False), (0.001, True)])
def test_ends_by_start_state_say_when_they_were_cut_short(cli, configs, budget, noted):
    shown = cli("run", configs / "example1.yaml", "--no-plots", "--set", f"budget={budget}").stdout
    assert ("the work budget ran out for 6 of 7" in " ".join(shown.split())) == noted


def test_the_envelopes_enclose_the_distribution_function_closely():
    config = cases.config(cases.single([0, 1], [0.5, 0.5], 0.5, math.inf))
    outline = asking.run(load(config), figures=True).details.outline
    exact = np.clip(outline.points / 2, 0, 1)
    assert (outline.low <= exact).all() and (exact <= outline.high).all()
    assert (outline.high - outline.low).max() < 0.02


def test_the_fan_holds_at_each_horizon():
    case = cases.single([0, 1], [0.7, 0.3], 1, 40)
    fan = asking.run(load(cases.config(case)), figures=True).details.fan
    assert len(fan.horizons) > 8 and fan.horizons[-1] == 40
    for horizon, ends in zip(fan.horizons[1:], fan.ends["sharp"][1:], strict=True):
        law = Law(replace(case, horizon=horizon))
        assert (ends.low, ends.high) == (law.quantile(0.025, -1), law.quantile(0.025, 1))


def test_figures_change_no_result():
    loaded = load(cases.config(cases.single([0, 1], [0.5, 0.5], 0.9, 50), thresholds=[4]))
    plain, drawn = asking.run(loaded), asking.run(loaded, tables=True, figures=True)
    assert plain.to_dict() == drawn.to_dict()


@pytest.mark.parametrize(
    ("case", "keys", "names"),
    [
        (
            cases.single([0, 1], [0.5, 0.5], 0.9, 30),
            {"name": "$x_{"},
            "trajectories distribution causes",
        ),
        (cases.single([-1], [1], 1, 20), {}, "distribution"),
        (cases.single([0], [1], 0.5, 1), {"methods": "azuma"}, "trajectories"),
        (
            cases.process([(0, 0, 0.5, 1), (0, "end", 0.5, 1)], 1, math.inf),
            {"side": "lower", "simulation": {"trajectories": 0}},
            "distribution",
        ),
    ],
)
def test_every_run_gets_its_figures(cli, case, keys, names):
    keys = {"simulation": {"trajectories": 50}, **keys}
    Path("run.yaml").write_text(yaml.safe_dump(cases.config(case, **keys)))
    cli("run", "run.yaml", "--out", "out")
    figures = list(Path("out").glob("*.png"))
    assert {path.stem for path in figures} == {"returns", "fan", *names.split()}
    assert all(imread(path).std() > 0.05 for path in figures)


@pytest.mark.parametrize("name", ["figure1", "figure2", "figure3"])
def test_the_papers_figures(cli, configs, name):
    shutil.copytree(configs, "configs")
    __main__.draw(name)
    assert imread(f"outputs/{name}/{name}.png").std() > 0.05
    assert Path(f"outputs/{name}/{name}.pdf").read_bytes().startswith(b"%PDF")
