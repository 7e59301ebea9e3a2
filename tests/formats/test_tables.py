"""Models given as a table of outcomes: CSV files as people save them, and `rows`."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest

import returnci
from returnci import MDP
from returnci.core.errors import InputError

HEADER = "state,action,next_state,probability,reward\n"
# The return is 1250.5 with probability 1/4, and otherwise -3 + 8 / 2.
TABLE = HEADER + "new,run,end,0.25,1250.5\nnew,run,usé,0.75,-3\nusé,fix,end,1,8\n"
MEAN = 0.25 * 1250.5 + 0.75
QUICK = {"methods": ["freedman"], "simulation": {"trajectories": 0}}

pytestmark = pytest.mark.usefixtures("cli")


def run(table, terminal=(), **settings):
    """Run a list of rows, or the text or bytes of a file."""
    if isinstance(table, list):
        source = {"rows": table}
    else:
        Path("model.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        source = {"path": "model.csv"}
    model = {"kind": "table", "terminal": list(terminal), **source}
    return returnci.run({"model": model, "gamma": 0.5, **QUICK, **settings})


def refusal(table, terminal=(), **settings):
    with pytest.raises(InputError) as caught:
        run(table, terminal, **settings)
    return str(caught.value)


def each_line(change):
    return "".join(change(line) + "\n" for line in TABLE.splitlines())


SAVED = {
    "plain": TABLE,
    "byte-order mark": "\ufeff" + TABLE,
    "windows line ends": TABLE.replace("\n", "\r\n"),
    "old mac line ends": TABLE.replace("\n", "\r"),
    "no last line end": TABLE.rstrip(),
    "semicolons": TABLE.replace(",", ";"),
    "decimal commas": TABLE.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "bars": TABLE.replace(",", "|"),
    "padded": TABLE.replace(",", " , "),
    "quoted": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "title": "Machine, second draft\n\n" + TABLE,
    "empty rows": TABLE.replace("\n", "\n\n,,,,\n"),
    "empty columns": each_line(lambda line: f",{line},,"),
    "columns reversed": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "header repeated": TABLE.replace("usé,fix", HEADER + "usé,fix"),
    "indented": each_line(lambda line: f" {line}").replace(" usé,fix", f" {HEADER} usé,fix"),
    "header in words": TABLE.replace(HEADER, "State,ACTION,Next State,Prob.,Reward ($)\n"),
    "id columns": TABLE.replace("state,action,next_state", "idstatefrom,idaction,idstateto"),
    "no action": TABLE.replace("action,", "").replace("run,", "").replace("fix,", ""),
    "fractions": TABLE.replace("0.25", "1/4").replace("0.75", "3/4"),
    "percentages": TABLE.replace("0.25", "25%").replace("0.75", "75 %"),
    "accents encoded two ways": TABLE.replace("usé", unicodedata.normalize("NFD", "usé"), 1),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_gives_the_same_return(form):
    report = run(SAVED[form], ["end"])
    assert report.mean == pytest.approx(MEAN)
    assert (report.range.low, report.range.high) == pytest.approx((1, 1250.5))


@pytest.mark.parametrize(
    ("separator", "half", "typed", "reward"),
    [
        (",", "0.5", "1.250", 1.25),
        (",", "0.5", "2.5E+03", 2500),
        (",", "0.5", '"1,250.5"', 1250.5),
        (",", "0.5", '"-1,250,000"', -1250000),
        (",", "0.5", "(5.25)", -5.25),
        (",", "0.5", '"(1,250.50)"', -1250.5),
        (",", "0.5", "\N{MINUS SIGN}3", -3),
        (";", "0,5", "1,250", 1.25),
        (";", "0,5", "1.250,5", 1250.5),
        (";", "0,5", "1\N{NO-BREAK SPACE}250,5", 1250.5),
        (";", "0.5", "1'250.5", 1250.5),
        ("\t", "0.5", "1.250", 1.25),
        (",", "0.5", '"1,250"', 1250),
        (",", "0.5", '"(1,250)"', -1250),
        (";", "0,5", "1.250", 1250),
        (",", "0.5", "$10.00", 10),
        (";", "0,5", "1.250,50-", -1250.5),
        (",", "0.5", "\uff0d\uff13\uff0e\uff15", -3.5),
        (",", "0.5", "($5.00)", -5),
        (",", "0.5", "-$5", -5),
        (",", "0.5", '" $(1,250.50)"', -1250.5),
        (",", "0.5", " $-   ", 0),
        (";", "0,5", "10,00 €", 10),
        (";", "0,5", "-1.250 EUR", -1250),
    ],
)
def test_spellings_of_a_number(separator, half, typed, reward):
    rows = [HEADER.strip().split(","), *[["a", "go", "end", half, typed]] * 2]
    assert run("\n".join(map(separator.join, rows)), ["end"]).mean == pytest.approx(reward)


@pytest.mark.parametrize(
    ("separator", "half", "typed"),
    [
        (",", "1/2", '"1,250"'),
        (",", "1/2", '"\N{MINUS SIGN}1,250"'),
        (",", "1/2", '"(1,250)"'),
        (",", "1/2", "€1.250"),
        (",", '"0,5"', "1.250"),
        (";", "1/2", "1.250"),
        (";", "1/2", "1,250"),
    ],
)
def test_a_number_that_could_be_a_thousand_times_larger_is_refused(separator, half, typed):
    rows = [HEADER.strip().split(","), *[["a", "go", "end", half, typed]] * 2]
    message = refusal("\n".join(map(separator.join, rows)), ["end"])
    assert "model.csv, line 2, column reward" in message
    assert "a thousand times as much. Write" in message


def test_a_table_from_numpy_savetxt_has_whole_number_labels():
    rows = [[0, 0, 10, 1, -1, 0], [10, 0, 0, 1, 20, 1]]
    np.savetxt("saved.csv", rows, delimiter=",", header=HEADER.strip() + ",terminated")
    assert run(Path("saved.csv").read_text(), start=10).mean == pytest.approx(20)


def test_a_whole_number_is_one_label_and_other_text_stays_as_typed():
    rows = "1.0,go,010,1,1\n010,go,10,1,2\n10,go,1e1,1,4\n1e1,go,NA,1,8\nNA,go,end,1,16\n"
    assert run(HEADER + rows, ["end"], start=1).mean == pytest.approx(5)


@pytest.mark.parametrize(
    ("chances", "noted"),
    [([0.7, 0.2, 0.1], False), ([float(np.float32(1 / 3))] * 3, False), ([0.3333] * 3, True)],
)
def test_rounded_rows_are_renormalised(chances, noted):
    rows = "".join(f"a,go,end,{chance},{k}\n" for k, chance in enumerate(chances))
    report = run(HEADER + rows, ["end"])
    assert report.mean == pytest.approx(np.average([0, 1, 2], weights=chances), abs=1e-12)
    assert any("renormalised" in note for note in report.notes) == noted


def test_a_long_row_cannot_hide_a_missing_outcome():
    assert "sum to 0.999," in refusal(HEADER + "a,go,a,0.001,1\n" * 999)


def test_a_wrong_row_is_refused_through_the_command(cli):
    Path("model.csv").write_text(HEADER + "1,0,1,1,1\n0,0,0,.6,1\n0,0,1,.5,1\n")
    Path("c.yaml").write_text("model: {kind: table, path: model.csv}\ngamma: 0.9\n")
    message = cli.error("run", "c.yaml", "--no-plots")
    assert "model.csv, line 3: the probabilities of state 0, action 0 sum to 1.1" in message
    assert "Correct them" in message


@pytest.mark.parametrize(("no", "yes"), [("false", "TRUE"), ("0", "1.0"), ("", "yes")])
def test_nothing_is_earned_after_the_end(no, yes):
    table = f"{HEADER.strip()},terminated\n0,0,1,1,-1,{no}\n1,0,0,1,20,{yes}\n"
    assert run(table, gamma=0.9).value == pytest.approx(17)


def test_a_terminal_start_is_pointed_out():
    report = run(TABLE, ["end"], start="end")
    assert report.mean == 0
    assert any("The start is terminal" in note for note in report.notes)


def test_a_slip_in_the_state_column_is_pointed_out():
    notes = run(TABLE + "Usé,sell,end,1,50\n", ["end"]).notes
    assert any("No row leads to state 'Usé'" in note for note in notes)
    assert not any("No row leads" in note for note in run(TABLE, ["end"]).notes)


def test_other_columns_are_named_and_left_unread():
    report = run(each_line(lambda line: line + ",comment"), ["end"])
    assert report.mean == pytest.approx(MEAN)
    assert "Not read in model.csv: column 'comment'." in report.notes


@pytest.mark.parametrize(
    ("old", "new", "place", "remedy"),
    [
        ("run,usé", "run,use", "line 3: next state 'use' has no rows", "under `terminal`"),
        ("0.75", "n/a", "line 3, column probability: 'n/a'", "such as 0.25"),
        ("0.75", "1/0", "line 3, column probability: '1/0'", "such as 0.25"),
        ("0.75", "-0.75", "line 3: state 'new', action 'run'", "from 0 to 1"),
        ("0.75", "0.749", "line 2: the probabilities", "at least four decimals"),
        ("1,8", "100,8", "line 4: the probabilities", "sum to 100, not 1"),
        ("-3", "nan", "line 3, column reward", "such as 0.25"),
        ("-3", "(-3)", "line 3, column reward", "such as 0.25"),
        ("-3", '"1,25,0"', "line 3, column reward", "such as 0.25"),
        ("-3", "1e200", "line 3: state 'new'", "no larger than 1e+100"),
        (",-3", "", "line 3, column reward: ''", "such as 0.25"),
        ("0.75", "0,75", "line 3: the row has 6 cells", "Put quotes"),
        ("usé,fix", ",fix", "line 4, column state", "Fill it in"),
        ("usé,fix", '\n\n"usé,fix', "line 6", "quotation marks"),
        ("fix,end,1,8", '"fix\nit",end,1,x', "line 4, column reward", "such as 0.25"),
        ("reward", "cost", "line 1: the header has no column 'reward'", "Name the columns"),
        ("action", "actoin", "line 1: column 'actoin' looks like action", "Rename it"),
        ("reward", "reward,Reward", "line 1: there are two columns", "Keep one"),
        (TABLE, HEADER, "line 1: there are no rows", "Add some"),
        (TABLE, "", "line 1: the header has no column", "Name the columns"),
        (TABLE, TABLE + TABLE, "line 2: the probabilities", "of one model once"),
        ("reward\nnew,run,end,0.25,1250.5", "reward,done\nnew,run,end,0.25,1,2", "line 2", "true"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_remedy(old, new, place, remedy):
    message = refusal(TABLE.replace(old, new), ["end"])
    assert f"model.csv, {place}" in message
    assert remedy in message


@pytest.mark.parametrize("encoding", ["Windows-1252", "UTF-16"])
def test_the_encodings_that_excel_saves_are_read_with_a_note(encoding):
    report = run(TABLE.encode(encoding), ["end"], start="usé")
    assert report.mean == pytest.approx(8)
    assert f"model.csv is not UTF-8, and was read as {encoding}." in report.notes


@pytest.mark.parametrize(
    "rows",
    [
        [["a", "go", "end", "1/4", 8], ["a", "go", "end", 0.75, 0]],
        [["a", "end", 0.25, 8], ["a", "end", 0.75, 0]],
        [["a", "go", "a", 0.25, 8, True], ["a", "go", "end", 0.75, 0]],
    ],
)
def test_rows_keep_each_outcome_with_its_own_reward(rows):
    report = run(rows, ["end"])
    assert (report.mean, report.std) == pytest.approx((2, 12**0.5))


@pytest.mark.parametrize(
    ("row", "problem", "remedy"),
    [
        ("[b, a, 1, 0]", "the row has 4 items", "Write [state, action"),
        ("[b, go, a, one, 0]", "probability 'one'", "such as 0.25"),
        ("[b, go, c, 1, 0]", "next state 'c'", "`terminal`"),
        ("[b, go, [a], 1, 0]", "only names and numbers", "Check its brackets"),
    ],
)
def test_a_bad_row_in_a_config_is_refused_with_its_line(cli, row, problem, remedy):
    rows = f"  rows:\n  - [a, go, b, 1, 0]\n  - {row}\n"
    Path("c.yaml").write_text(f"gamma: 0.9\nmodel:\n  kind: table\n{rows}")
    message = cli.error("run", "c.yaml", "--no-plots")
    assert "c.yaml, line 6, model.rows[1]" in message
    assert problem in message
    assert remedy in message


def test_the_start_is_the_first_row_unless_given():
    table = HEADER + "9,go,end,1,4\n2,go,end,1,8\n"
    assert run(table, ["end"]).mean == pytest.approx(4)
    assert run(table, ["end"], start={9: "1/4", 2: 0.75}).mean == pytest.approx(7)


@pytest.mark.parametrize(
    ("terminal", "start", "expected"),
    [
        ("End", "new", "model.terminal: terminal state 'End' is not in the model. Use one of"),
        ("end", "old", "start: start state 'old' is not in the model. Use one of 'new'"),
        ("end", {"new": 0.5}, "start: the start probabilities sum to 0.5. Make them sum to 1"),
    ],
)
def test_a_bad_start_or_terminal_is_refused(terminal, start, expected):
    assert expected in refusal(TABLE, [terminal], start=start)


def test_parallel_arrays_take_any_labels():
    mdp = MDP.from_outcomes([(0, 0), (0, 1)], ["up", "up"], [(0, 1), (0, 1)], [1, 1], [3, 1])
    assert returnci.solve(mdp, 0.5).values == pytest.approx([4, 2])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"reward": [1]}, r"one entry an outcome .* reward \(1,\)"),
        ({"action": 0}, "action must be a list or a flat array"),
        ({"state": np.zeros((2, 1), dtype=int)}, "state must be a list or a flat array"),
        ({"state": [[0], [1]]}, "numbers, text or tuples"),
        ({"reward": ["a", "b"]}, "reward must be an array of numbers"),
        ({"terminated": [0, 2]}, "only true and false"),
    ],
)
def test_bad_parallel_arrays_are_refused(change, expected):
    columns = {"state": [0, 1], "action": None, "next_state": [1, 0]}
    with pytest.raises(InputError, match=expected):
        MDP.from_outcomes(**{**columns, "probability": [1, 1], "reward": [0, 1], **change})


@pytest.mark.parametrize(
    ("table", "withheld"),
    [
        (TABLE + "nwe,sell,end,1,50\n", True),
        (TABLE + "nwe,wait,nwe,1,50\n", True),
        (TABLE + "old,sell,end,1,50\nnew,run,old,0,0\n", False),
        (HEADER + "new,go,new,1,1\nnew,stop,end,1,0\nold,go,new,1,2\n", False),
        ("step,state,next_state,probability,reward\n0,new,end,1,1\n2,nwe,end,1,5\n", True),
    ],
)
def test_a_slip_that_may_take_an_action_or_a_step_withholds_the_guarantee(table, withheld):
    assert run(table, ["end"], start="new").withheld == withheld
