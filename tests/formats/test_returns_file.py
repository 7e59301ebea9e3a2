"""Summary rows and thousands marks, in lists of returns and in the other tables."""

from pathlib import Path

import numpy as np
import pytest

from returnci.core.errors import InputError
from returnci.formats.returns_file import read_returns

RETURNS = (101 + np.random.default_rng(0).permutation(40)).tolist()
PLAIN = "".join(f"{x}\n" for x in RETURNS)
NUMBERED = "".join(f"{run},{x}\n" for run, x in enumerate(RETURNS, 1))
IDS = "".join(f"run_{run},{x}\n" for run, x in enumerate(RETURNS, 1))
NAMED = "".join(f"{'abcde'[run % 5]},{x}\n" for run, x in enumerate(RETURNS))
HEAD = "run,return\n"
DESCRIBED = "count,40\nmean,120.5\nstd,11.69\nmin,101\n25%,110.75\n50%,120.5\n75%,130.25\nmax,140\n"


def saved(text, model="{kind: returns, path: f.csv}", more=""):
    Path("f.csv").write_text(text, encoding="utf-8")
    Path("c.yaml").write_text(f"model: {model}\ngamma: 1\n{more}")
    return "run", "c.yaml", "--no-plots"


def halves(separator):
    rows = NUMBERED.splitlines(keepends=True)
    parts = ((rows[:20], RETURNS[:20]), (rows[20:], RETURNS[20:]))
    return HEAD + "".join(f"{''.join(text)}{separator}{sum(x)}\n" for text, x in parts)


SUMMARISED = {
    "in order": HEAD + "".join(f"{x},{x}\n" for x in range(101, 141)) + "Total,4820\nStd dev,11.7",
    "above": HEAD + "MEAN:,120.5\nMin,101\nMax,140\nCount,40\n" + NUMBERED,
    "extremes alone": HEAD + NUMBERED + "Min,101\nMax,140\n",
    "stale": HEAD + NUMBERED + "Grand Total,5000\n",
    "german": (HEAD + NUMBERED).replace(",", ";") + "Summe;4.820\nMittelwert;120,5\n",
    "french, greek, chinese": HEAD + NUMBERED + "Écart-type,11.7\nΣ,4820\n平均值,120.5\n",
    "unknown word": HEAD + NUMBERED + "Jumla,4820\n",
    "described": HEAD + NUMBERED + DESCRIBED,
    "heading": HEAD + NUMBERED + "\nSummary,\nAverage return,#DIV/0!\n",
    "text ids": HEAD + IDS + "Total,4820\nMin,101\nn,40\n",
    "names": HEAD + NAMED + "Total,4820\nMin,101\n",
    "names and times": "run,return,time\n"
    + "".join(f"{'abcde'[x % 5]},{x},{x / 2}\n" for x in RETURNS)
    + "Total,4820,2410\n",
    "label on the right": "return,note\n" + PLAIN + "4820,total\n11.7,sd\n",
    "subtotals": halves("Subtotal,"),
}


@pytest.mark.parametrize("form", SUMMARISED)
def test_summary_rows_are_not_runs(cli, form):
    report = cli.json(*saved(SUMMARISED[form]))
    assert (report["best"]["low"], report["best"]["high"]) == (101, 140)
    assert sum("another summary: line" in note for note in report["notes"]) == 1
    assert sorted(read_returns(Path("f.csv")).returns) == sorted(RETURNS)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (HEAD + NUMBERED + ",4820\n,11.7\n", 42),
        ("return\n" + PLAIN + "\n4820\n11.7\n101\n", 43),
        ("return\n" + PLAIN + "\n120.5\n", 43),
        ("return\n4820\n\n" + PLAIN, 2),
        (HEAD + NUMBERED + "820,4820\n", 42),
        ("return\n" + PLAIN + "\n4820\n\n" + PLAIN, 43),
        (HEAD + (NAMED + "Subtotal,4820\n") * 2, 42),
        ("return\n" + PLAIN + "120.5\n4820\n11.69\n", 43),
        (halves("\n,").replace("\n21,", "\n\n21,"), 23),
        ("return\n" + "1\n0\n1\n" * 20 + "40\n", 62),
        ("return\n" + PLAIN + "Total\n4820\n", 42),
        (HEAD + NAMED + "Total,5000\n", 42),
        (HEAD + NUMBERED + "Kiwango,101\n", 42),
        (HEAD + NUMBERED + "Total,4820\nKitu,7\n", 43),
    ],
)
def test_a_row_that_may_be_a_summary_is_refused(cli, text, line):
    message = " ".join(cli.error(*saved(text)).split())
    assert f"line {line}, column return" in message
    assert "summary" in message and "Delete" in message


@pytest.mark.parametrize(
    "text",
    [
        "return\n" + PLAIN + "\n7\n",
        HEAD + NAMED + "Max,7\n",
        HEAD + NAMED.replace("a,", "mean,") + "mean,7\n",
        HEAD + IDS + "mean-river-41,7\n",
        "run,return,note\n" + NUMBERED + "41,7,min\n",
        "run,return,,\n0,7,Mean,117.7\n" + NUMBERED,
    ],
)
def test_runs_that_resemble_summaries_are_kept(cli, text):
    assert cli.json(*saved(text))["best"]["low"] == 7


LOG = "{kind: log, path: f.csv, reward_range: [0, 2000]}"
STEPS = "step,state,reward,next_state,terminated\n" + "".join(
    f"{step},1,{x},2,1\n" for step, x in enumerate(RETURNS)
)
TABLE = "{kind: table, path: f.csv, terminal: [end]}"
ROWS = "state,action,next_state,probability,reward\ntotal,max,max,1,2\nmax,min,end,1,3\n"


@pytest.mark.parametrize(
    "row",
    ["Total,,4820,,", ",Mean,120.5,,", "Total,40,4820,80,40"],
)
def test_a_summary_under_a_log_is_skipped(cli, row):
    report = cli.json(*saved(STEPS + row, LOG, "horizon: 5\nmethods: [order_statistics]"))
    assert (report["best"]["low"], report["best"]["high"]) == (101, 140)
    assert any("another summary: line" in note for note in report["notes"])


def test_a_block_of_full_summary_rows_is_skipped(cli):
    text = STEPS + "Mean,1,120.5,2,1\nMin,1,101,2,1\nMax,1,140,2,1\n"
    report = cli.json(*saved(text, LOG, "horizon: 5\nmethods: [order_statistics]"))
    assert any("another summary: line 42, 43, 44." in note for note in report["notes"])


def test_summaries_in_a_model_and_a_policy_are_told_from_states(cli):
    Path("p.csv").write_text("state,action,probability\ntotal,max,1\nmax,min,1\nSum,,2\n")
    more = "policy: {kind: table, path: p.csv}\nsimulation: {trajectories: 0}"
    report = cli.json(*saved(ROWS + "Summe,,,2,5\n", TABLE, more))
    assert report["mean"] == pytest.approx(5)
    assert sum("another summary: line 4." in note for note in report["notes"]) == 2


DOTTED = [f"1.{x}" for x in range(101, 140)]


@pytest.mark.parametrize(
    "cells",
    [
        ["950", *DOTTED],
        ["-950", *(f"-{x}" for x in DOTTED)],
        ["950", *(x for x in DOTTED * 2 if x[-1] != "0")],
        ["1.250.000", *DOTTED],
        ['"950,5"', *DOTTED],
    ],
)
def test_a_point_that_may_mark_thousands_is_refused(cli, cells):
    message = " ".join(cli.error(*saved("\n".join(["return", *cells]))).split())
    assert "line 3, column return" in message and "a thousand times as much" in message


@pytest.mark.parametrize(
    "cells",
    [["950.000", *DOTTED], ["950", *(x.rstrip("0") for x in DOTTED)], ["2", *["1.101"] * 39]],
)
def test_decimals_as_programs_write_them_are_read(cli, cells):
    saved("\n".join(["return", *cells]))
    assert read_returns(Path("f.csv")).returns.min() == 1.101


def test_a_thousands_mark_is_looked_for_in_every_table(cli):
    table = ROWS.replace(",2\n", ",950\n").replace(",3\n", ",1.250\n")
    assert "thousand" in cli.error(*saved(table, TABLE))
    assert "thousand" in cli.error(*saved(STEPS + "40,1,1.250,2,1\n", LOG, "horizon: 5"))
    shown = table.replace(",1,", ",1.0,")
    assert cli.json(*saved(shown, TABLE))["mean"] == pytest.approx(951.25)


@pytest.mark.parametrize("top", ["return\n", '#{"t_start": 0.5}\nr,l,t\r\n'])
@pytest.mark.parametrize(
    "last", ["", "7.5", "4830.0", "1e200", "-inf", "1e999", "07", ".0", "1,5", "1_0", "\n9", "5 #"]
)
def test_a_file_as_it_was_printed_is_read_as_any_other(tmp_path, monkeypatch, top, last):
    def read():
        try:
            found = read_returns(tmp_path / "f.csv")
        except InputError as error:
            return str(error)
        return found.returns.tolist(), found.notes, found.timed

    cells = [*(x + 0.25 for x in RETURNS), *[last] * bool(last)]
    rest = ",20,{}.5\r\n" if "r,l,t" in top else "\n"
    (tmp_path / "f.csv").write_text(
        top + "".join(f"{x}{rest.format(t)}" for t, x in enumerate(cells))
    )
    quickly = read()
    monkeypatch.setattr("returnci.formats.returns_file._as_printed", lambda source: None)
    assert quickly == read()
