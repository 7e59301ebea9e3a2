"""The page, the causes of the bad runs, the order of notes, and results in a notebook."""

import base64
import csv
import io
import math
import sys
import time
from html.parser import HTMLParser
from pathlib import Path

import cases
import numpy as np
import openpyxl
import pytest
import yaml
from matplotlib.figure import Figure

import returnci
from returnci.config import asking
from returnci.config.loading import load
from returnci.core.findings import Finding
from returnci.core.results import Paths
from returnci.output import bars, text
from returnci.output.figures import return_figures, run_figures, style
from returnci.output.terminal import Terminal
from returnci.systems.finite.chain_subject import ChainSubject

MARKUP = "<script>x</script>&amp;"
# One step in a hundred breaks down, which costs 50. The others pay 0 or 1.
BREAKS = [
    ("up", "up", 0.495, 0),
    ("up", "up", 0.495, 1),
    ("up", MARKUP, 0.01, -50),
    (MARKUP, "up", 1, 0),
]
SIMULATED = {"simulation": {"trajectories": 20}}
COIN = cases.single([0, 1], [0.5, 0.5], 1, 10)


class Read(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.links, self.words = set(), [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.words += data


def page(folder="out"):
    return Read(Path(folder, "report.html").read_text("utf-8"))


def run(cli, config, *flags):
    Path("c.yaml").write_text(yaml.safe_dump(config))
    return cli("run", "c.yaml", "--out", "out", *flags).stdout


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of the page's words, to which the figures would add only time."""
    monkeypatch.setattr(style, "save", lambda *_: None)


def test_a_workbook_gives_the_published_cost_on_a_page_that_names_its_currency(cli):
    """HIV monotherapy, from the vignette of the heemod package."""
    book = openpyxl.Workbook()
    for row in (
        ["HIV monotherapy: yearly transitions"],
        [],
        ["from", "A", "B", "C", "D", "cost"],
        ["A", 0.721, 0.202, 0.067, 0.010, 5034],
        ["B", 0, 0.581, 0.407, 0.012, 5330],
        ["C", 0, 0, 0.75, 0.25, 11285],
        ["D", 0, 0, 0, 1, 0],
    ):
        book.active.append(row)
    book.save("hiv.xlsx")
    model = {"kind": "matrix", "path": "hiv.xlsx", "rewards": "cost", "timing": "end"}
    keys = {"start": "A", "discount_rate": "6%", "horizon": 20, "objective": "minimize"}
    shown = run(cli, {"model": model, **keys, "label": "cost", "unit": "£", "methods": "sharp"})
    report, read = yaml.safe_load(Path("out/report.json").read_text("utf-8")), page()
    assert report["mean"] == pytest.approx(44613.85, abs=0.005)
    assert shown.splitlines()[0] in read.words and shown.splitlines()[0].endswith(" £.")
    assert "44,614 £" in read.words and "£ above the mean" in read.words
    assert report["provenance"]["inputs"].popitem()[1] in read.words
    kept = Path("out/config.yaml").read_text("utf-8")
    assert kept.replace(str(Path("hiv.xlsx").resolve()), "hiv.xlsx") in read.words
    embedded = {
        base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in read.links
    }
    assert embedded == {path.read_bytes() for path in Path("out").glob("*.png")}
    assert Path("out/causes.png").exists()


def test_users_text_stays_text(cli, undrawn):
    keys = {"label": MARKUP, "unit": "<b>", "methods": "azuma", **SIMULATED}
    run(cli, cases.config(cases.process(BREAKS, 1, 10), **keys))
    read = page()
    assert read.tags.isdisjoint({"script", "b"}) and f"up -> {MARKUP}" in read.words
    read = Read(returnci.run("c.yaml")._repr_html_())
    assert read.tags.isdisjoint({"script", "b"}) and f"the {MARKUP} of one run" in read.words


@pytest.mark.parametrize("delta", [0.05, 1e-6])
def test_the_summary_and_the_table_name_the_cause(cli, delta):
    config = cases.config(cases.process(BREAKS, 1, 10), delta=delta, methods="azuma", **SIMULATED)
    lines = run(cli, config, "--no-plots").split("Bad runs:")[1].splitlines()
    assert "below the mean (an estimate" in lines[0] and f"up -> {MARKUP}" in lines[1]
    rows = list(csv.DictReader(Path("out/causes.csv").read_text().splitlines()))
    first = next(row for row in rows if row["cause"] == "move")
    assert (first["state"], first["next_state"]) == ("up", MARKUP) and float(first["effect"]) < -40
    assert not Path("out/report.html").exists()


@pytest.mark.parametrize(
    ("keys", "why"),
    [({"budget": 1e-4}, "too large"), ({"copies": 3}, "only for one run of a finite model")],
)
def test_the_page_says_why_it_has_no_causes(cli, undrawn, keys, why):
    assert "Bad runs" not in run(cli, cases.config(COIN, **keys, **SIMULATED))
    assert why in page().words and not Path("out/causes.csv").exists()


@pytest.mark.parametrize("name", ["gaussian.yaml", "data/machine_log.yaml", "returns.csv"])
def test_every_family_gets_a_page(cli, configs, undrawn, name):
    Path("returns.csv").write_text("return\n" + "\n".join(map(str, range(100))))
    source = name if name.endswith("csv") else configs / name
    shown = cli("run", source, "--out", "out", "--set", "budget=0.02").stdout
    assert shown.splitlines()[0] in page().words and "What it assumes" in page().words


def test_the_page_of_optimize_says_how_to_repeat_it(cli, configs):
    shown = cli("optimize", configs / "inventory.yaml", "--for", "cvar", "--out", "out").stdout
    read = page()
    assert shown.splitlines()[0] in read.words and read.links
    assert "The runs hardly differ" in read.words  # The best CVaR comes from ordering nothing.
    flags = read.words.split("returnci optimize config.yaml")[1].splitlines()[0].split()
    again = cli("optimize", "out/config.yaml", *flags, "--no-plots").stdout
    assert again.splitlines()[0] == shown.splitlines()[0]


def test_the_page_of_optimize_says_why_the_bad_runs_are_bad(cli, undrawn):
    cli("init", "fleet")
    cli("optimize", "fleet.yaml", "--set", "horizon=12", "--out", "out")
    assert "worst 5% of runs average about" in page().words


def test_notes_are_few_and_in_order_and_no_warning_is_dropped(cli, monkeypatch):
    remarks = [
        *(f"Remark {i}." for i in range(6)),
        *(Finding("poor_overlap", f"{i}.") for i in range(6)),
    ]
    monkeypatch.setattr(ChainSubject, "remarks", lambda *_: remarks)
    shown = run(cli, cases.config(COIN, horizon=4), "--no-plots")
    notes = list(returnci.run("c.yaml").notes)
    assert notes[:12] == remarks[6:] + remarks[:6] and notes[-1].startswith("No better than")
    assert shown.splitlines()[1:7] == [f"Warning: {i}." for i in range(6)]
    assert shown.count("Note: ") == 4
    assert f"report.json has {len(notes) - 10} more." in shown


def test_results_show_themselves_in_a_notebook():
    coin = returnci.MDP.from_outcomes([0, 0], None, [0, 0], [0.5, 0.5], [0, 100])
    terms = {"gamma": 1, "horizon": 100}
    assert "4,000 to 6,000" in returnci.interval(coin, "uniform", **terms)._repr_html_()
    assert "Certified" in returnci.certify(coin, "uniform", at_least=4000, **terms)._repr_html_()
    assert "guarantees" in returnci.optimize(coin, gamma=1, horizon=2)._repr_html_()
    figure = returnci.run(cases.config(COIN, methods="sharp")).plot()
    assert isinstance(figure, Figure)
    assert any("between 2 and 8" in " ".join(each.get_text().split()) for each in figure.texts)


def test_the_fan_ends_with_the_runs():
    case = cases.process([(0, 0, 0.5, 1), (0, "end", 0.5, 1)], 0.99, 500)
    fan = asking.run(load(cases.config(case, methods="freedman")), figures=True).details.fan
    assert fan.horizons[-1] == math.ceil(-math.log2(0.01 * 0.025))


def test_a_small_tail_takes_a_visible_part_of_the_axis_and_noise_is_not_drawn():
    config = cases.config(cases.single([0, 1], [0.5, 0.5], 0.5, 10), delta=0.01)
    report = asking.run(load(config), figures=True)
    axes, paths = Figure().subplots(2)
    return_figures.draw_distribution(axes, report, report.details.outline)
    tail, _ = (line for line in axes.lines if line.get_label() == "tail of 0.5%")
    bottom, top = axes.get_ylim()
    assert (tail.get_ydata()[0] - bottom) / (top - bottom) > 0.1
    run_figures.draw_paths(paths, report, Paths(np.arange(3), np.full((3, 2), 1e-15), {}))
    assert not np.array(paths.collections[0].get_segments())[..., 1].any()


@pytest.mark.parametrize(
    ("gamma", "shown"), [(1 / 1.03, "0.970874"), (1 - 1e-9, "0.999999999"), (1, "1")]
)
def test_gamma_is_short_and_never_rounded_to_1(gamma, shown):
    assert text.discount(gamma) == f"gamma {shown}"


def test_characters_that_the_font_lacks_get_one_warning(caplog):
    for title, count in (("plain", 0), ("故障", 1)):
        with style.styled():
            style.page((title, ""), 1).savefig(io.BytesIO(), dpi=20)
        assert caplog.text.count("font lacks") == count


def test_wide_characters_keep_a_table_aligned(capsys):
    Terminal().table([("state", "x"), ("故障", "1"), ("worn", "2")])
    assert capsys.readouterr().out.splitlines()[1:3] == ["  故障    1", "  worn    2"]


def test_a_step_that_reports_no_progress_still_shows_work(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(bars, "_DELAY", 0)
    with bars.showing():
        for _ in range(500):
            if "Working" in terminal.getvalue():
                break
            time.sleep(0.01)
    assert "Working" in terminal.getvalue()
