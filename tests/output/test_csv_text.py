"""Tables are joined by hand, and must read back as the csv module would have written them."""

import csv
import math

import numpy as np
import pytest

from returnci.output.export import write_csv


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ([0.1, -0.0, math.inf, 1e22], ["0.1", "0.0", "inf", "1e+22"]),
        ([math.nan, np.float64(2), None], ["", "2.0", ""]),
        ([3, -(10**30)], ["3", str(-(10**30))]),
        ([1, 1.0, True, (1, 2)], ["1", "1.0", "True", "(1, 2)"]),
        (["x=1 & y=2", ""], ["x=1 & y=2", ""]),
        (["a", 'b "c"', "d,e", "f\ng", "h\ri"], ["a", 'b "c"', "d,e", "f\ng", "h\ri"]),
        (["a", "=1+1", "-2.5", "'@x", "'tis"], ["a", "'=1+1", "-2.5", "''@x", "'tis"]),
    ],
)
@pytest.mark.parametrize("names", [["one, alone"], ["a", "b"]])
def test_each_cell_reads_back(tmp_path, column, cells, names):
    write_csv(path := tmp_path / "t.csv", {name: iter(column) for name in names})
    with path.open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [names, *([cell] * len(names) for cell in cells)]
