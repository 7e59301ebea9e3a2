"""The shares of the variance agree with those of cases that can be worked out by hand."""

import math
from pathlib import Path

import numpy as np
import pytest

from returnci.config.parameters import valuation
from returnci.pipeline.drivers import spread


def shares(found, means, variance):
    found.used.update({name: name for name in found.named if name != "idle"})
    result = spread(found, means, np.full(found.count, variance))
    return result.share_of_variance, {each.name: each.share for each in result.drivers}


def test_drawn_parameters():
    given = dict.fromkeys(("a", "b", "c", "idle"), "normal(0, 1)") | {"m": "a + b^2"}
    found = valuation(given, None, 10_000, "0")
    whole, each = shares(found, found.named["m"], 1.0)
    assert whole == pytest.approx(3 / 4, abs=0.02)
    assert list(each) == ["b", "a", "c"]
    assert each == pytest.approx({"b": 2 / 3, "a": 1 / 3, "c": 0}, abs=0.03)


def test_a_grid_of_scenarios_is_exact():
    rows = [{"a": a, "b": b, "weight": 1 + 2 * b} for a in (0, 1, 2) for b in (0, 1)]
    found = valuation({}, rows, 0, "0")
    whole, each = shares(found, (found.named["a"] == 1) * 3.0 + 4 * found.named["b"], 5.0)
    assert (whole, each) == (pytest.approx(0.5), pytest.approx({"b": 3 / 5, "a": 2 / 5}))


def test_means_that_are_alike_or_have_no_variance():
    found = valuation({}, [{"a": 0}, {"a": 1}], 0, "0")
    assert shares(found, np.ones(2), 0.0) == (0, {})
    assert math.isnan(shares(found, np.arange(2.0), math.inf)[0])


def test_the_command_reports_the_shares_and_repeats_from_its_folder(cli):
    """Ten loans default with probability 0.1 or 0.5: the means vary by 4, and chance by 1.7."""
    Path("s.csv").write_text("pd\n0.1\n0.5\n")
    Path("c.yaml").write_text(
        "model: {kind: table, rows: [[a, a, pd, 1], [a, a, rest, 0]]}\n"
        "scenarios: s.csv\ncopies: 10\ngamma: 1\nhorizon: 1\nmethods: sharp\n"
    )
    said = "70% of the variance comes from the parameter pd, and the rest from chance"
    assert said in cli("run", "c.yaml", "--out", "o").stdout
    assert said in Path("o/report.html").read_text("utf-8")
    assert Path("o/drivers.png").exists()
    again = cli.json("run", "o/config.yaml", "--no-plots")
    drivers = [{"name": "pd", "share": 1}]
    assert again["parameters"] == {"share_of_variance": pytest.approx(4 / 5.7), "drivers": drivers}
    assert list(again["provenance"]["inputs"]) == ["s.csv"]
