"""Workbooks, gzip, Parquet and tables in Python give what the plain CSV file gives."""

import gzip
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import returnci
from returnci import MDP
from returnci.core import limits
from returnci.core.errors import InputError
from returnci.formats import cells
from returnci.formats.returns_file import read_returns

pytestmark = pytest.mark.usefixtures("cli")

QUICK = {"methods": ["freedman"], "simulation": {"trajectories": 0}}
HEADER = ["state", "next_state", "probability", "reward", "terminated"]
ROWS = [[1, 2, 0.75, 1.125, False], [1, None, 0.25, 1250, True], [2, None, 1, 8, True]]
MEAN = 0.75 * (1.125 + 4) + 0.25 * 1250
FRAME = pd.DataFrame(ROWS, columns=HEADER)


def run(path, kind="table", gamma=0.5, horizon=None, **model):
    model = {"kind": kind, "path": path, **model}
    return returnci.run({"model": model, "gamma": gamma, "horizon": horizon, **QUICK})


def book(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for column, shown in (("C", "0%"), ("D", '"$"#,##0.00')):
            for cell in sheet[column]:
                cell.number_format = shown
    workbook.save("m.xlsx")
    return "m.xlsx"


def saved(name, data):
    Path(name).write_bytes(data)
    return name


SOURCES = {
    "workbook": lambda: book(model=[HEADER, *ROWS]),
    "titled workbook": lambda: book(
        a=[["Draft 2"], [], *([None, *r] for r in [HEADER, [], *ROWS])]
    ),
    "gzip": lambda: saved("m.csv.gz", gzip.compress(FRAME.to_csv(index=False).encode())),
    "parquet": lambda: saved("m.parquet", FRAME.to_parquet()),
    "parquet with an index": lambda: saved("m.parquet", FRAME.set_index("state").to_parquet()),
    "misnamed": lambda: saved("m.csv", FRAME.to_parquet()),
    "frame": lambda: FRAME,
    "frame with an index": lambda: FRAME.set_index(["state", "next_state"]),
    "nullable frame": lambda: FRAME.convert_dtypes(),
    "lists": lambda: dict(zip(HEADER, zip(*ROWS, strict=True), strict=True)),
    "series": lambda: dict(FRAME.items()),
}


@pytest.mark.parametrize("name", SOURCES)
def test_every_container_gives_the_same_model(name):
    source = SOURCES[name]()
    assert run(source).mean == pytest.approx(MEAN)
    assert returnci.solve(MDP.from_table(source), 0.5).values == pytest.approx([MEAN, 8])


def test_from_table_takes_the_keys_of_a_config():
    frame = FRAME.rename(columns={"reward": "cost"})
    mdp = MDP.from_table(frame, columns={"reward": {"cost": -1}}, start=2)
    assert returnci.interval(mdp, "uniform", 0.5).high == pytest.approx(-8)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (FRAME.assign(reward=[1, np.nan, 2]), "the table, row 1, column reward"),
        ({**FRAME.to_dict("list"), "reward": [1]}, "differ in length"),
        ({**FRAME.to_dict("list"), "reward": 1}, "column 'reward' is not a list"),
        ({**dict(FRAME.items()), "reward": FRAME.reward[::-1]}, "different indexes"),
        (FRAME[:0], "no rows"),
        ({}, "the header has no column"),
        (ROWS, "not a path"),
    ],
)
def test_a_bad_table_in_python_is_refused(table, expected):
    with pytest.raises(InputError, match=expected):
        MDP.from_table(table)


def test_a_policy_and_a_final_reward_may_be_frames():
    table = {"state": "aa", "action": "xy", "next_state": "aa", "probability": [1, 1]}
    table = {name: list(column) for name, column in table.items()} | {"reward": [1, 5]}
    config = {
        "model": {"kind": "table", "path": table},
        "policy": {"kind": "table", "path": pd.DataFrame({"state": ["a"], "action": ["x"]})},
        "final_reward": pd.DataFrame({"state": ["a"], "reward": [100]}),
    }
    report = returnci.run({**config, "gamma": 1, "horizon": 3, **QUICK})
    assert report.mean == pytest.approx(103)
    assert json.loads(json.dumps(report.to_dict()))["config"]["model"]["path"] == "the table"


def test_a_missing_return_is_not_skipped():
    with pytest.raises(InputError, match="row 1, column return"):
        run({"return": [1.0, None, 2.0]}, "returns")


def test_a_matrix_under_a_title_and_in_a_frame():
    rows = [["A", 0.721, 0.202, 0.067, 0.01, 5034], ["B", 0, 0.581, 0.407, 0.012, 5330]]
    rows += [["C", None, None, 0.75, 0.25, 11285], ["D", 0, 0, 0, 1, 0]]
    header = [None, "A", "B", "C", "D", "Cost"]
    frame = pd.DataFrame([r[1:] for r in rows], list("ABCD"), header[1:])
    for path in (book(m=[["HIV, monotherapy"], [], [None, "To"], header, *rows]), frame):
        report = run(path, "matrix", 1 / 1.06, 20, rewards="cost", timing="end")
        assert report.mean == pytest.approx(44613.85, abs=0.005)


def test_a_sheet_is_chosen_by_name():
    path = book(Notes=[["Read me"]], Model=[HEADER, *ROWS])
    assert run(path, sheet="model").mean == pytest.approx(MEAN)
    with pytest.raises(InputError, match=r"If the table is in 'Model', set `model\.sheet`"):
        run(path)
    with pytest.raises(InputError, match=r"model\.sheet: .* Did you mean 'Model'"):
        run(path, sheet="modle")
    with pytest.raises(InputError, match=r"model\.sheet: .* is not a workbook"):
        run(SOURCES["gzip"](), sheet="model")


def test_a_number_in_a_workbook_has_no_thousands_mark():
    numbers = [950, *(round(1.101 + k / 1000, 3) for k in range(39))]
    path = book(runs=[["return"], *([number] for number in numbers)])
    assert read_returns(Path(path))[0].tolist() == numbers


@pytest.mark.parametrize("cell", ["#DIV/0!", "=A2*2"])
@pytest.mark.parametrize("row", [1, 3])
def test_a_formula_with_no_value_is_not_an_empty_row(cell, row):
    rows = [[3], [5], [4]]
    rows.insert(row, [cell])
    with pytest.raises(InputError, match=f"row {row + 2}, column return"):
        read_returns(Path(book(runs=[["return"], *rows])))


@pytest.mark.parametrize("name", ["gzip", "workbook", "parquet"])
def test_the_limit_holds_for_what_a_file_unpacks_to(name, monkeypatch):
    if name == "workbook":
        path = book(m=[["return"], *[[1]] * 1000])
    else:
        frame = pd.DataFrame({"return": np.ones(20_000)})
        data = (
            gzip.compress(b"return\n" + b"1\n" * 20_000) if name == "gzip" else frame.to_parquet()
        )
        path = saved("m", data)
    monkeypatch.setattr(limits, "CSV_BYTES", 30_000)
    with pytest.raises(InputError, match="unpacks to more than the limit of 30,000 bytes"):
        run(path, "returns")


@pytest.mark.parametrize("name", ["gzip", "workbook", "parquet"])
def test_a_file_that_was_cut_short_is_refused(name):
    path = Path(SOURCES[name]())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"damaged|cannot be read"):
        run(path)


def archive(member):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr(member, "state")
    return data.getvalue()


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (archive("P.npy"), r"is an \.npz file .* `kind: arrays`"),
        (archive("m.csv"), "is a zip archive"),
        (b"\x89HDF\r\n\x1a\n" + bytes(9), "is an HDF5 file"),
        (pickle.dumps(ROWS), "is a Python pickle"),
        (b'[{"state": 1}]', "is a JSON file"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "the workbook cannot be read"),
        (bytes(range(256)), "is not text"),
    ],
    ids=range(7),
)
def test_other_formats_are_named(data, named):
    with pytest.raises(InputError, match=named):
        run(saved("m.csv", data))


def test_parquet_names_its_extra(monkeypatch):
    path = SOURCES["parquet"]()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="pip install pyarrow"):
        run(path)


def test_a_column_with_many_distinct_cells_keeps_each_in_its_row(monkeypatch):
    monkeypatch.setattr(cells, "_BATCH", 7)
    rng, gathering = np.random.default_rng(0), cells.Gathering()
    given = rng.choice([*map(str, range(400)), " "], 900).tolist()
    for at in range(0, 900, 5):
        gathering.add(given[at : at + 5])
    column, rows = gathering.cells(), rng.permutation(900)[:300]
    assert list(column) == given
    assert list(column.take(rows)) == [given[row] for row in rows]
    assert set(column.take(rows).pool) == {given[row] for row in rows}
    assert column.blank.tolist() == [cell == " " for cell in given]
    assert (column.index("7"), column.count("7")) == (given.index("7"), given.count("7"))
