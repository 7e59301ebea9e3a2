"""Cells, rows and headers that are not plain, and the files that a run writes."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import returnci
from returnci import MDP
from returnci.core.errors import InputError
from returnci.core.results import Range
from returnci.formats.log_file import read_log
from returnci.formats.returns_file import read_returns
from returnci.formats.table import read_table
from returnci.samples import log as logs
from returnci.samples.log import episodes

pytestmark = pytest.mark.usefixtures("cli")

HEADER = "state,next_state,probability,reward,terminated\n"
ROWS = "a,b,0.75,2,0\na,end,0.25,10,1\nb,end,1,8,1\n"


def file(text):
    Path("m.csv").write_text(text, "utf-8")
    return Path("m.csv")


def run(text, **keys):
    model = {"kind": "table", "path": file(text)}
    quick = {"methods": ["freedman"], "simulation": {"trajectories": 0}}
    return returnci.run({"model": model, "gamma": 0.5, **quick, **keys})


READ = {
    "units": (HEADER + ",,-,EUR,\n" + ROWS, "units or a comment: line 2."),
    "units in brackets": (HEADER + "[name],[name],[-],[widgets],\n" + ROWS, "line 2."),
    "no units": (HEADER + ",,-,-,\n" + ROWS, "units or a comment: line 2."),
    "code fence": ("```csv\n" + HEADER + ROWS + "```\n", "a comment: line 6."),
    "comment": (HEADER + ROWS.replace("b,end", "# then, b\nb,end"), "a comment: line 4."),
    "wide comment": (HEADER + "# one, a, b, c, d, e, f\n" + ROWS, "a comment: line 2."),
    "json comment": (HEADER + '#{"t": 1.5, "id": "X"}\n' + ROWS, "a comment: line 2."),
    "note with a comma": (HEADER + ROWS + "Note: costs, as billed\n", "a comment: line 5."),
    "footnote": (HEADER + ROWS + "\nFigures are from 2019,,,,\n", "a comment: line 6."),
    "total": (HEADER + ROWS + "Total,,2,$20.00,\n", "another summary: line 5."),
    "percent": (HEADER + "a,b,75,2,0\na,end,25,10,1\nb,end,100,8,1\n", "as percentages"),
    "unit in the header": (HEADER.replace("reward", "Reward (EUR)") + ROWS, ""),
    "line break in the header": (HEADER.replace("next_state", '"next\nstate"') + ROWS, ""),
    "long cell": (HEADER.replace("\n", ",x\n") + ROWS.replace("0\n", f"0,{'y ' * 70_000}\n"), ""),
    "no next state at the end": (HEADER + ROWS.replace("end", ""), ""),
    "names with a hash": (HEADER + ROWS.replace("a,", "#1,").replace("b,", "# b,"), ""),
    "names of symbols": (HEADER + ROWS.replace("a,", "→±§¶†÷,").replace("b,", "Ã©,"), ""),
}


@pytest.mark.parametrize("form", READ)
def test_the_clean_result_comes_with_a_note_on_what_was_skipped(form):
    text, note = READ[form]
    report = run(text)
    assert report.mean == pytest.approx(0.75 * 6 + 2.5)
    assert note in " ".join(report.notes)
    assert "UTF-8" not in " ".join(report.notes)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + ROWS.replace("a,b,", "a,,"), "line 2, column next_state: the cell is empty"),
        (HEADER + "a,b,n/a,n/a,\n" + ROWS, "line 2, column probability"),
        (HEADER + "a,b,-,-,\n" + ROWS, "line 2, column probability"),
        (HEADER + ROWS + "b,,,,\n", "line 5"),
        (HEADER + ROWS + ",,2,20,\n", "line 5, column state: .*delete the row if it is a summary"),
        (HEADER + "total,,1,5,1\n" + ROWS, "line 2, column state: 'total' may be a state or a"),
        (HEADER + ROWS.replace(",2,", ",$2,").replace(",8,", ",8 €,"), "Use one currency"),
        (HEADER + "a,end,1,5,1\n" * 100, "sum to 100, .* of one model once"),
        (HEADER.replace("reward", "rewards") + ROWS, "no column 'reward'. It has .*'rewards'"),
        (HEADER.replace("reward", "cost") + ROWS, r"`model.columns`, as in \{reward: NAME\}"),
        (HEADER.replace("reward", "Reward (so far)") + ROWS, "no column 'reward'"),
        ("Title\nfrom,to,p,cost\na,a,1,1\n", "line 2: .*It has 'from', 'to', 'p', 'cost'"),
    ],
    ids=range(12),
)
def test_what_may_be_a_slip_is_refused(text, expected):
    with pytest.raises(InputError, match=expected):
        run(text)


@pytest.mark.parametrize(
    "text",
    [
        "return\n101,5\n-3\n1.250,25\n",
        "Return [€]\n101,50 €\n-3,00 €\n1.250,25 €\n",
        "return\nEUR\n101.5\n# seed 2, again\n-3\n1250.25\nSource: our own runs\n",
    ],
)
def test_one_column_of_returns(text):
    assert read_returns(file(text)).returns.tolist() == [101.5, -3, 1250.25]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("returns\n1\n", "It has 'returns'"),
        ("return\n1,95\n2,10\n3,99\n", "Name both columns"),
        ("return\ncrashed\n1\n", "line 2, column return"),
        ("return\n1\n#N/A\n", "line 3, column return"),
        ("return\n1\n#DIV/0!\n", "line 3, column return"),
        ("run,return\n#1,4\n#2,\n#3,5\n", "line 3, column return"),
        ("run,return\nfirst,4\nthe run that crashed,\n", "line 3, column return"),
    ],
)
def test_a_run_with_no_return_is_never_skipped(text, expected):
    with pytest.raises(InputError, match=expected):
        read_returns(file(text))


def walks(named):
    """The rows of 30 episodes, and the return of each."""
    rng, rows, returns = np.random.default_rng(0), [], []
    for episode in range(30):
        states = [0, *rng.integers(1, 6, rng.integers(1, 6)).tolist(), "end"]
        for t, state in enumerate(states[:-1]):
            number = f"{episode}," if named else ""
            rows.append(f"{number}{state},{t + 1},{states[t + 1]},{states[t + 1] == 'end'}\n")
        returns.append(sum(0.5**t * (t + 1) for t in range(len(states) - 1)))
    header = f"{'episode,' if named else ''}state,reward,next_state,terminated\n"
    return header, rows, returns


def logged(text):
    log = read_log(file(text), Range(0, 9), "random", None, None)
    return episodes(log).earned(0.5, np.inf)[0].tolist(), log.notes


@pytest.mark.parametrize("named", [True, False])
def test_a_log_with_its_newest_row_first(named):
    header, rows, returns = walks(named)
    found, notes = logged(header + "".join(rows[::-1]))
    assert found == returns
    assert any("newest row first" in note for note in notes)
    assert logged(header + "".join(rows)) == (returns, ())


def test_a_shuffled_log_is_not_told_to_add_the_column_that_it_has():
    header, rows, _ = walks(named=True)
    with pytest.raises(InputError, match="put each episode's rows in order"):
        logged(header + "".join(sorted(rows, key=lambda row: row[::-1])))


def test_a_failed_step_is_not_a_summary():
    header, rows, _ = walks(named=True)
    with pytest.raises(InputError, match="line 2, column reward: '#ERROR!'"):
        logged(header + "0,0,#ERROR!,0,False\n" + "".join(rows))


def test_a_step_that_equals_the_sums_of_the_others_is_kept():
    text = "state,reward,next_state\n1,-1,2\n2,-2,3\n\n3,-3,5\n"
    table = read_table(file(text), ("state", "reward", "next_state"))
    assert table.numbers("reward").tolist() == [-1, -2, -3]


def test_a_log_needs_no_next_state_where_a_run_ends():
    header, rows, returns = walks(named=True)
    assert logged(header + "".join(rows).replace("end", ""))[0] == returns


def test_labels_that_a_run_guards_are_read_back(cli):
    names = ["+10%", "-cut", "=1+1", "@home", "'+5", "'tis", "#1", "Total", "a,b", "-3", "é"]
    rows = [[a, b, a, 1, int(a == b)] for a in names for b in names]
    config = {"model": {"kind": "table", "rows": rows}, "gamma": 0.5, "methods": "freedman"}
    config["start"] = dict.fromkeys(names, 1 / len(names))
    Path("c.yaml").write_text(repr(config).replace("\\'", "''"), "utf-8")
    cli("run", "c.yaml", "--no-plots", "--out", "out")
    with Path("out/policy.csv").open(encoding="utf-8") as written:
        assert ["'+10%", "'+10%"] in [row[:2] for row in csv.reader(written)]
    policy = {"kind": "table", "path": "out/policy.csv"}
    assert returnci.run({**config, "policy": policy}).mean == pytest.approx(2)
    assert len(read_returns(Path("out/returns.csv")).returns) == 1000


def test_labels_in_python_are_not_unguarded():
    table = {"state": ["'+a"], "next_state": ["'+a"], "probability": [1], "reward": [0]}
    assert list(MDP.from_table(table).states) == ["'+a"]


def test_a_long_log_is_counted_in_pieces_as_it_would_be_whole(monkeypatch):
    monkeypatch.setattr(logs, "_PIECE", 7)
    header, rows, _ = walks(named=False)
    log = read_log(file(header + "".join(rows)), Range(0, 9), "random", None, None)
    found = logs.count(log, by_action=False)
    names = [*map(str, log.states[:-1]), "end"]  # The end of a run is -1.
    counted = zip(found.state, found.reward, found.next_state, found.count, strict=True)
    assert {(names[s], f"{r:g}", names[to]): n for s, r, to, n in counted} == Counter(
        tuple(row.split(",")[:3]) for row in rows
    )


def test_the_codes_of_a_log_with_many_states_do_not_overflow():
    # In 32 bits, 131,072 x 32,768 is 0, so states 0 and 32,768 would seem to share a transition.
    count = 131_072
    rows = "".join(f"{state},{state // 32_768},0\n" for state in range(count))
    log = read_log(file("state,reward,next_state\n" + rows), Range(0, 9), "fixed", None, None)
    assert len(logs.count(log, by_action=False).count) == count


@pytest.mark.parametrize("row", ["source:7,nan,", "Note: crashed,,3", "source: b,,True"])
def test_a_run_with_no_return_does_not_pass_for_a_comment(row):
    with pytest.raises(InputError, match="line 4, column return"):
        read_returns(file(f"id,return,more\nx,1,True\ny,2,True\n{row}\n"))


def test_an_unfinished_outcome_does_not_pass_for_a_comment():
    with pytest.raises(InputError, match="line 5, column probability"):
        run(HEADER + ROWS + "source: c,a,,,\n")
