"""Names that are shown together can be told apart, however long they are."""

from pathlib import Path

import pytest
import yaml

from returnci.output import cause_sections, text

LONG = "progressed_disease_on_treatment"


@pytest.mark.parametrize(
    ("names", "shown"),
    [
        (["well", "well", 3], ["well", "well", "3"]),
        ([f"a_{LONG}", f"b_{LONG}"], ["a_progres...", "b_progres..."]),
        ([f"{LONG}_a", f"{LONG}_b"], ["...eatment_a", "...eatment_b"]),
        ([f"{LONG}_a_{LONG}", f"{LONG}_b_{LONG}"], [f"{LONG}_a_{LONG}", f"{LONG}_b_{LONG}"]),
    ],
)
def test_the_part_that_differs_is_kept(names, shown):
    assert list(map(text.cutter(names, 12), names)) == shown
    assert max(map(len, map(text.cutter(names, 12, grow=False), names))) <= 12


@pytest.mark.parametrize(
    ("move", "shown"),
    [
        (("x=1 & y=2 & z=0", "x=1 & y=3 & z=1"), "x=1 & y=2 & z=0 -> y=3 & z=1"),
        (("x=1 & y=2", "x=1 & y=2"), "x=1 & y=2 -> x=1 & y=2"),
        (("x=1 & y=2", None), "x=1 & y=2 -> (end)"),
        (("R & D", "R & R"), "R & D -> R & R"),
        (("R & D", "R & Q"), "R & D -> R & Q"),
    ],
)
def test_a_move_names_the_variables_that_change(move, shown):
    assert cause_sections.arrow(move, str) == shown


def test_each_row_of_a_guarantee_says_whose_it_is(cli):
    first, second = f"{LONG}_first", f"{LONG}_second"
    rows = [[first, second, 0.3, 1], [first, first, 0.7, 2], [second, "dead", 1, 5]]
    model = {"kind": "table", "rows": rows, "terminal": ["dead"]}
    Path("c.yaml").write_text(yaml.safe_dump({"model": model, "gamma": 1}))
    table = cli("run", "c.yaml", "--no-plots").stdout.split("start state")[1].splitlines()
    assert [row.split()[0].split("_")[-1] for row in table[1:3]] == ["first", "second"]

    config = {"model": model, "gamma": 1, "sweep": {"start": [first, second]}}
    Path("s.yaml").write_text(yaml.safe_dump(config))
    shown = cli("sweep", "s.yaml", "--no-plots").stdout
    assert "treatment_first " in shown and "treatment_second " in shown
