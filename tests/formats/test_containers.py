"""Workbooks, gzip, Parquet and tables in Python give what the plain CSV file gives."""

import gzip
import io
import json
import pickle
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
from openpyxl.worksheet.formula import ArrayFormula

import returnci
from returnci import MDP
from returnci.core import limits
from returnci.core.errors import InputError
from returnci.formats import frames
from returnci.formats.returns_file import read_returns
from returnci.formats.source import Gathering, Source
from returnci.formats.table import read_table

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


def test_a_sheet_is_chosen_by_name(cli):
    path = book(Notes=[["Read me"]], Model=[HEADER, *ROWS])
    assert run(path, sheet="model").mean == pytest.approx(MEAN)
    assert "`model.sheet`" in cli.error("run", path)
    with pytest.raises(InputError, match=r"If the table is in 'Model', set `model\.sheet`"):
        run(path)
    with pytest.raises(InputError, match=r"model\.sheet: .* Did you mean 'Model'"):
        run(path, sheet="modle")
    with pytest.raises(InputError, match=r"model\.sheet: .* is not a workbook"):
        run(SOURCES["gzip"](), sheet="model")


def test_a_number_in_a_workbook_has_no_thousands_mark():
    numbers = [950, *(round(1.101 + k / 1000, 3) for k in range(39))]
    path = book(runs=[["return"], *([number] for number in numbers)])
    assert read_returns(Path(path)).returns.tolist() == numbers


@pytest.mark.parametrize("cell", ["#DIV/0!", "=A2*2"])
@pytest.mark.parametrize("row", [1, 3])
def test_a_formula_with_no_value_is_not_an_empty_row(cell, row):
    rows = [[3], [5], [4]]
    rows.insert(row, [cell])
    with pytest.raises(InputError, match=f"row {row + 2}, column return"):
        read_returns(Path(book(runs=[["return"], *rows])))


def column(path, name="return", **keys):
    path = Path(path) if isinstance(path, str) else frames.as_frame(path)
    return read_table(Source(path, **keys), [name]).numbers(name).tolist()


def edited(path, change):
    workbook = openpyxl.load_workbook(path)
    change(workbook.worksheets[0])
    workbook.save(path)
    return path


def rewritten(path, *changes):
    with zipfile.ZipFile(path) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    with zipfile.ZipFile(path, "w") as file:
        for name, xml in parts.items():
            for old, new in changes:
                xml = re.sub(old, new, xml)
            file.writestr(name, xml)
    return path


def test_a_saved_zero_counts_only_if_a_spreadsheet_calculated_it():
    path = rewritten(book(runs=[["return"], [3], ["=A2-3"]]), (rb"<v ?/>|<v></v>", b"<v>0</v>"))
    with pytest.raises(InputError, match="row 3, column return: the formula has no calculated"):
        column(path)
    assert column(rewritten(path, (rb'fullCalcOnLoad="1"', b""))) == [3, 0]


def test_an_array_formula_with_no_value_is_not_empty_rows():
    path = book(runs=[["return"], [3], [ArrayFormula("A3:A4", "=B1:B2")], [], [4]])
    with pytest.raises(InputError, match="row 3, column return: the formula has no calculated"):
        column(path)


def test_an_error_in_an_xls_file_is_not_an_empty_row():
    with pytest.raises(InputError, match="row 3, column return: the formula failed"):
        column(str(Path(__file__).with_name("failed_formula.xls.gz")))


def test_a_failed_formula_is_no_label_and_no_value_to_choose_by():
    with pytest.raises(InputError, match="row 5, column state: the formula failed"):
        run(book(m=[HEADER, *ROWS, ["#REF!", 1, 1, 0, True]]))
    with pytest.raises(InputError, match="column arm: the formula failed"):
        column(book(runs=[["return", "arm"], [1, "x"], [2, "#REF!"]]), where={"arm": "x"})


def test_a_merged_cell_has_its_value_in_every_row():
    rows = [[1, 1, 0.5, 2, True], [None, 1, 0.5, 4, None]]
    path = edited(book(m=[HEADER, *rows]), lambda s: list(map(s.merge_cells, ["A2:A3", "E2:E3"])))
    assert run(path).mean == pytest.approx(3)
    tall = edited(book(runs=[["return"], [3], [], [4]]), lambda s: s.merge_cells("A2:A3"))
    assert column(tall) == [3, 4]


def ods_cell(value, more=""):
    return f'<table:table-cell {more} office:value-type="float" office:value="{value}"/>'


def ods(*rows):
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile("m.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="m">{body}</table:table>'
        file.writestr("content.xml", f'<all xmlns:office="o" xmlns:table="t">{table}</all>')
    return "m.ods"


def test_a_merged_cell_of_libreoffice():
    merged = ods_cell(0) + ods_cell(5, 'table:number-rows-spanned="2"')
    path = ods(ods_cell(7) + ods_cell(8), merged, ods_cell(1) + "<table:covered-table-cell/>")
    assert column(path, "8") == [5, 5]


def test_a_formula_of_libreoffice_needs_a_saved_value():
    formula = 'table:formula="of:=2+3"'
    rows = [ods_cell(8), ods_cell(5, formula)]
    assert column(ods(*rows), "8") == [5]
    with pytest.raises(InputError, match=r"row 3.*no calculated value"):
        column(ods(*rows, f"<table:table-cell {formula}/>"), "8")


def test_a_second_sheet_of_runs_or_a_hidden_first_one_must_be_settled():
    runs = [["return"], [3], [4]]
    assert column(book(a=runs, notes=[["return", "what a run earned"], ["seed", "text"]])) == [3, 4]
    path = book(a=runs, b=[["Seed 2"], ["Return"], [-50]])
    with pytest.raises(InputError, match=r"sheet 'b' holds a table like .* `model\.sheet`"):
        run(path, "returns")
    edited(path, lambda sheet: setattr(sheet, "sheet_state", "hidden"))
    with pytest.raises(InputError, match=r"'a', is hidden.* `model\.sheet`"):
        run(path, "returns")
    assert (column(path, sheet="a"), column(path, sheet="b")) == ([3, 4], [-50])


def test_a_missing_category_is_an_empty_cell():
    frame = pd.DataFrame({"return": pd.Categorical(["-1", None, "-29"])})
    for source in (saved("m.parquet", frame.to_parquet()), pyarrow.table(frame), frame):
        with pytest.raises(InputError, match="row 1, column return: ''"):
            column(source)


def test_an_index_that_counts_is_a_column_of_a_parquet_file():
    frame = pd.DataFrame({"reward": [5, 6]}, pd.RangeIndex(3, 7, 2, name="state"))
    assert column(saved("m.parquet", frame.to_parquet()), "state") == [3, 5]


@pytest.mark.parametrize("kind", ["m8[ns]", "m8[s]", "M8[ns]"])
def test_a_time_is_not_a_number(kind):
    times = np.array([5, 7]).astype(kind)
    frame = pd.DataFrame({"return": times})
    for source in (saved("m.parquet", frame.to_parquet()), frame, {"return": list(times)}):
        with pytest.raises(InputError, match=r"row 0, column return: .* not a finite number"):
            column(source)


@pytest.mark.parametrize(
    ("text", "returns"),
    [
        ('"return"\n"1",268\n"2",-5.5\n', [268, -5.5]),
        ('"return"\n"9",268\n"4",100\n', [268, 100]),
        ('"seed" ,"return"\n"1",7,268\n"2",8,300\n', [268, 300]),
        ('"seed";"return"\n"1";7;268,5\n', [268.5]),
        ("episode,return\n1,268,\n2,300,\n", [268, 300]),
        ("return,length\n268,300,\n0.5,20,\n", [268, 0.5]),
        ("return,note\n268,fine,\n300,\n", [268, 300]),
    ],
)
def test_rows_with_a_name_or_an_empty_cell_more_than_the_header(text, returns):
    assert column(saved("m.csv", text.encode())) == returns


@pytest.mark.parametrize(
    "text",
    [
        "return,note\n5,\n1,843.5,\n",
        "return,note\n5,\n2,5,\n",
        "return,note\n\n1,843.5,\n2,000,\n",
        "return,\n5,\n1,843.5\n",
        '"return"\n5\n"2",268\n',
        '"run","return"\n\n"a",1,843.5\n',
    ],
)
def test_a_number_that_a_comma_may_have_split_is_refused(text):
    with pytest.raises(InputError, match=r"line 3: .* Put quotes"):
        column(saved("m.csv", text.encode()))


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
    monkeypatch.setattr("returnci.formats.source._BATCH", 7)
    rng, gathering = np.random.default_rng(0), Gathering()
    given = rng.choice([*map(str, range(400)), " "], 900).tolist()
    for at in range(0, 900, 5):
        gathering.add(given[at : at + 5])
    column, rows = gathering.cells(), rng.permutation(900)[:300]
    assert list(column) == given
    assert list(column.take(rows)) == [given[row] for row in rows]
    assert set(column.take(rows).pool) == {given[row] for row in rows}
    assert column.blank.tolist() == [cell == " " for cell in given]
    assert column.equal("7").tolist() == [cell == "7" for cell in given]
