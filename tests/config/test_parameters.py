"""Parameters reach every cell that takes a number, and what could be misread is refused."""

import math
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from scipy import stats

from returnci.config.loading import load
from returnci.core.errors import InputError

HEADER = "state,next_state,probability,reward\n"
TABLE = "model: {kind: table, path: m.csv}\ngamma: 1\nhorizon: 3\n"
MATRIX = "model: {kind: matrix, path: m.csv, rewards: pay}\ngamma: 1\nhorizon: 3\n"
TWO = "scenarios: [{weight: 0.75, p: 0}, {weight: 0.25, p: 0.4}]\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The terms and the model of a config, with its table and its scenarios."""
    monkeypatch.chdir(tmp_path)

    def read(config, table="", scenarios="", overrides=()):
        for name, text in {"c.yaml": config, "m.csv": table, "s.csv": scenarios}.items():
            Path(name).write_text(text, encoding="utf-8")
        loaded = load("c.yaml", overrides)
        with loaded.origin.locating():
            terms = loaded.config._terms()
            return terms, loaded.config.model.model(terms.start, terms.gamma, terms.valuation)

    return read


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *(("2 * p", 0.5), ("=1-p", 0.75), ("(5)", -5), ("1e3", 1000), ("5%", 0.05)),
        *(("kr-5", -3), ("-kr", -2), ("mean", 7), ("1-0.3", 0.7), ("100 - 20", 80), ("1/4", 0.25)),
        *(('"max(p, 1)"', 1), ("exp(0)", 1), ("$5", 5), ("e3", 9), ("a", 4), ("1/2/p", 2)),
    ],
)
def test_a_cell(read, cell, value):
    given = "parameters: {p: 25%, kr: 2, mean: 7, e3: 9, a: 4}"
    _, model = read(TABLE + given, f"{HEADER}a,a,0.5,1\na,a,0.25,2\na,a,rest,{cell}\n")
    assert model.mdp.reward.tolist() == pytest.approx([1, 2, value])
    assert model.mdp.probability.tolist() == [0.5, 0.25, 0.25]


@pytest.mark.parametrize("given", ["", "parameters: {p: 1}"])
@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-05",
        "1/2/2024",
        "3-4",
        "10 - 20",
        "5+-1",
        "1-Jan",
        "inf",
        "nan",
        "(p)",
        "=B2^2",
        "1/0",
    ],
)
def test_what_is_no_arithmetic_is_refused(read, given, cell):
    with pytest.raises(InputError, match="line 2, column reward"):
        read(TABLE + given, f"{HEADER}a,a,1,{cell}\n")


def test_decimal_commas(read):
    table = "state;next_state;probability;reward\na;a;0,125;max(p, 0.5)\na;a;rest;"
    assert read(TABLE + "parameters: {p: 1}", table + "1,500")[1].mdp.reward.tolist() == [1, 1.5]
    for cell, problem in (("0,5*p", "comma"), ("1.500*p", "thousand")):
        with pytest.raises(InputError, match=problem):
            read(TABLE + "parameters: {p: 1}", table + cell)


def test_a_first_row_of_parameters_is_not_taken_for_units(read):
    table = "state,action,next_state,probability,reward\na,x,a,rest,k\na,y,a,1,0\n"
    assert read(TABLE + "parameters: {k: 3}", table)[1].mdp.reward.tolist() == [3, 0]


def test_flow_collections_keep_a_call_whole(read):
    terms, model = read(
        "model: {kind: table, rows: [[a, a, min(1, 2), max(0,min(p, q))]]}\ngamma: 0.5\n"
        "parameters: {p: beta(20, 80), q: beta(30, 80)}\ndraws: 5"
    )
    named = terms.valuation.named
    assert (
        model.batch(terms).reward[0][:, 0].tolist() == np.minimum(named["p"], named["q"]).tolist()
    )


def test_the_batch_holds_each_scenario_and_the_model_their_mean(read):
    terms, model = read(
        TABLE + TWO + "start: {a: rest, b: p}\nfinal_reward: {b: 10 * p}",
        f"{HEADER}b,b,1,0\na,b,p,5*p\na,a,rest,p\n",
    )
    batch = model.batch(terms)
    assert batch.probability[0].tolist() == [[1, 0, 1], [1, 0.4, 0.6]]
    assert batch.reward[0].tolist() == [[0, 0, 0], [0, 2, 0.4]]
    assert (batch.start.tolist(), batch.final.tolist()) == ([[0, 1], [0.4, 0.6]], [[0, 0], [4, 0]])
    assert model.mdp.probability == pytest.approx([1, 0.1, 0.9])
    assert model.mdp.reward == pytest.approx([0, 2, 0.06 / 0.9])
    own = load("c.yaml").config.model.subject(terms.case(1), 0.05)
    assert own.mdp.reward.tolist() == [0, 2, 0.4]
    assert (own.mdp.start.tolist(), own.mdp.final_reward.tolist()) == ([0.4, 0.6], [4, 0])


def test_each_phase_has_its_own_arrays(read):
    terms, model = read(TABLE + TWO, f"step,{HEADER}0,a,a,1,p\n2,a,a,p,1\n2,a,a,rest,2\n")
    batch = model.batch(terms)
    assert [each.tolist() for each in batch.probability] == [[[1], [1]], [[0, 1], [0.4, 0.6]]]
    assert model.mdp.at(2).reward.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("config", "table"),
    [
        (TABLE, f'{HEADER}a,a,rest,0\na,b,"max(0, z - 9)",1\nb,b,1,0\n'),
        (MATRIX, ',a,b,pay\na,rest,"max(0, z - 9)",0\nb,0,1,1\n'),
    ],
)
def test_an_outcome_that_no_draw_shows_stays_possible(read, config, table):
    terms, model = read(config + "parameters: {z: normal(0, 1)}", table)
    assert model.mdp.next_state.tolist() == [0, 1, 1]
    assert not model.batch(terms).probability[0][:, 1].any()


def test_a_matrix_with_parameters_named_like_its_states(read):
    terms, model = read(
        "model: {kind: matrix, path: m.csv, timing: half, columns: {reward: {u: wtp, c: -1}}}\n"
        "gamma: 1\nhorizon: 3\nparameters: {a: p, b: 0.5, wtp: 10}\n" + TWO,
        "A title\n,a,b,u,c\na,rest,a,1,2\nb,b,b,b,10*p\n",
    )
    batch = model.batch(terms)
    assert batch.probability[0].tolist() == [[1, 0, 0.5, 0.5], [0.6, 0.4, 0.5, 0.5]]
    assert batch.reward[0].tolist() == [[8, 6.5, 6.5, 5], [8, 4.5, 4.5, 1]]


def test_draws_rest_on_the_name_and_the_seed_alone(read):
    def drawn(given, *overrides):
        return read(f"{TABLE}parameters: {given}", f"{HEADER}a,a,1,x\n", "", overrides)[0]

    terms = drawn("{x: gamma(shape=3, rate=2), y: gamma(shape=3, rate=2)}")
    x, y = terms.valuation.named.values()
    assert stats.kstest(x, stats.gamma(3, scale=0.5).cdf).pvalue > 0.01
    other = drawn("{w: normal(0, 1), k: 3, x: gamma(shape=k, rate=2)}").valuation.named["x"]
    assert other.tolist() == x.tolist()
    seeded = drawn("{x: gamma(shape=3, rate=2)}", "simulation.seed=1").valuation.named["x"]
    for each in (y, seeded, terms.independent().valuation.named["x"]):
        assert abs(np.corrcoef(x, each)[0, 1]) < 4 / math.sqrt(1000)


def test_draws_and_scenarios_together(read):
    given = "parameters: {x: uniform(p, p + 1)}\ndraws: 3\n"
    found = read(TABLE + TWO + given, f"{HEADER}a,a,1,x\n")[0].valuation
    assert (found.draws, found.sources) == (3, ("p", "x"))
    assert found.weights == pytest.approx([0.25, 0.25 / 3] * 3)
    assert np.diff(found.named["x"].reshape(3, 2)) == pytest.approx(0.4)


@pytest.mark.parametrize(
    "scenarios",
    [
        "weight,p\n0.75,0\n0.25,0.4\n",
        "Stress test\n\nYear;Weight;p\ncalm;75%;0\ncrisis;25%;0,4\n",
        '"","p","weight"\n"1",0,3\n"2",2*base,1\n"3",9,0\n',
    ],
)
def test_a_table_of_scenarios(read, scenarios):
    given = "scenarios: s.csv\nparameters: {base: 0.2}"
    found = read(TABLE + given, f"{HEADER}a,a,1,p\n", scenarios)[0].valuation
    assert (found.named["p"].tolist(), found.weights.tolist()) == ([0, 0.4], [0.75, 0.25])


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ("", "line 2, column probability: 'pd' is not a finite number.*`parameters`"),
        ("parameters: {PD: 0.1}", "line 2, column probability.*Did you mean 'PD'"),
        ("parameters: {pd: q, q: 2 * pd}", "parameters.pd: .*cycle: pd needs q needs pd"),
        ("parameters: {pd: log(q), q: 0}", "parameters.pd: .*no finite value where q = 0"),
        ("parameters: {pd: 2 * q, q: 0.6}", "line 2: .*sum to 1.2.*where pd = 1.2, q = 0.6"),
        ("parameters: {pd: normal(0.1, 0.1)}", r"line 2: .*probability -.*in draw \d+, where pd"),
        ("scenarios: [{pd: 0.1}, {pd: 1.5}]", "line 2: .*in scenario 2, where pd = 1.5"),
        ("scenarios: [{pdd: 0.1}, {pdd: 0}]\nparameters: {pd: 0}", "Did you mean 'pd'"),
        ("scenarios: [{pd: 0, prob: 0.9}, {pd: 1, prob: 0.1}]", "Did you mean 'weight'"),
        ("scenarios: [{pd: 0, weight: 0.9}, {pd: 1}]", r"scenarios\[1\]: this lacks 'weight'"),
        ("scenarios: [{pd: 0, weight: 0.9}, {pd: 1, weight: 0.01}]", "sum to 0.91"),
        ("scenarios: [{pd: 0, weight: 2}, {pd: 1, weight: -1}]", "at least 0"),
        ("scenarios: s.csv", "line 4: 'Mean' may name a summary"),
        ("parameters: {pd: 0.1, rest: 1}", "cannot name a parameter"),
        ("parameters: {pd: beta(1, 1)}\ndraws: 1e9", "draws must be a whole number"),
        (f"parameters: {{pd: beta(1, 1)}}\ndraws: 1e5\n{TWO}", "past the limit"),
        ("parameters: {pd: 0.6}\nstart: {a: 2 * pd}", "start probabilities are 1.2 where pd"),
    ],
)
def test_errors_name_the_cell_or_the_parameter(read, given, problem):
    with pytest.raises(InputError, match=problem):
        read(TABLE + given, f"{HEADER}a,a,pd,1\na,a,rest,0\n", ",pd\n1,0\n2,0.2\nMean,0.1\n")


def test_fixed_parameters_make_an_ordinary_model(cli, read):
    table = "state,action,next_state,probability,reward\na,x,a,p,price\na,x,a,rest,0\na,y,a,1,0\n"
    read(TABLE + "parameters: {p: 1 - exp(-r), r: log(2), price: 4, prise: 5}", table)
    report = cli.json("run", "c.yaml", "--set", "parameters.price=6", "--no-plots", "--out", "o")
    assert report["mean"] == pytest.approx(9)
    assert any("does not use the parameter 'prise'" in note for note in report["notes"])
    assert cli.json("run", "o/config.yaml", "--no-plots")["best"] == report["best"]
    cli("optimize", "c.yaml", "--no-plots")
    for command in ("optimize", "bounds"):
        assert "one exact model" in cli.error(command, "c.yaml", "--set", "parameters.p=beta(1, 1)")


def test_data_have_no_expressions(cli):
    Path("r.csv").write_text("return\n1\n2*3\n")
    assert "not a finite number" in cli.error("run", "r.csv")
    assert "has no expressions" in cli.error("run", "r.csv", "--set", "parameters.p=1")


def test_a_column_for_another_model_gets_a_note(read):
    given = "scenarios: [{p: 0.1, c_b: 1}, {p: 0.2, c_b: 2}]\nparameters: {c_a: 1, c_b: 0}"
    terms, model = read(TABLE + given, f"{HEADER}a,a,1,c_a\n")
    assert "does not use the parameter 'c_b', 'p'" in model.notes[-1]
    given = "scenarios: [{number: 1, p: 0.1}, {number: 2, p: 0.2}]"
    terms, model = read(TABLE + given, f"{HEADER}a,a,1,p\n")
    assert model.notes[-1] in load("c.yaml").config.model.subject(terms.case(0), 0.05).notes


def test_workbooks_hold_expressions_and_scenarios(read):
    for name, rows in {
        "m": [["Model"], [None, "a", "b", "pay"], ["a", "Rest", "p", 1.125], ["b", 0, 1, "10*p"]],
        "s": [["Stress test"], [], ["name", "weight", "p"], ["calm", 3, 0], ["crisis", 1, 0.4]],
    }.items():
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(f"{name}.xlsx")
    terms, model = read(MATRIX.replace("csv", "xlsx") + "scenarios: s.xlsx")
    assert model.batch(terms).reward[0].tolist() == [[1.125, 1.125, 0], [1.125, 1.125, 4]]
    assert model.mdp.probability == pytest.approx([0.9, 0.1, 1])


@pytest.mark.parametrize(
    "model",
    [
        "{kind: rates, rows: [[a, a, 2 - m, 1]]}",
        "{kind: table, terminal: [b], rows: [[a, b, 1, 1], [b, b, 1, m - 1]]}",
    ],
)
def test_any_invalid_scenario_is_named(cli, model):
    Path("c.yaml").write_text(f"model: {model}\ngamma: 0.5\nscenarios: [{{m: 1}}, {{m: 3}}]")
    assert "in scenario 2, where m = 3" in cli.error("run", "c.yaml")
