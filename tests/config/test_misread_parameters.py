"""Parameters as people mistype them give the right model, or a refusal that names the cause."""

import pytest

import returnci
from returnci.config import comparing
from returnci.config.loading import load, read
from returnci.core.errors import InputError
from returnci.sweep import jobs

ROWS = "model: {kind: table, rows: [[a, b, p, cost], [a, a, rest, 0], [b, b, 1, 0]]}\n"
TABLE = "model: {kind: table, path: t.csv}\nparameters: {c: 7}"
HEADER = "state,next_state,probability,reward\n"
MATRIX = "model: {kind: matrix, path: t.csv, rewards: {b: 1}, timing: end}\n"
MANY = "scenarios: [" + "{p: 0}, " * 99 + "{p: 0.5}]"


@pytest.fixture
def saved(tmp_path):
    def saved(config, table="", name="c.yaml"):
        (tmp_path / "t.csv").write_text(table, encoding="utf-8")
        (tmp_path / name).write_text(f"{config}\ngamma: 1\nhorizon: 1\n", encoding="utf-8")
        return tmp_path / name

    return saved


@pytest.mark.parametrize(
    ("config", "table", "cause"),
    [
        (ROWS + "parameters: {p: 1, cost: 13,000}", "", "'000' is read as a key"),
        (ROWS + "parameters: {cost: 1, p: 0,5}", "", "'5' is read as a key"),
        (ROWS + "parameters: {cost: 1, p: 0}\nscenarios: [{p: 0}, {p:1}]", "", "after each colon"),
        ("model: {kind: table, path: t.csv, columns: {reward: {q: 50,000}}}", "", "no commas"),
        ("model: {kind: rates, rows: [[up, down, 1,5], [down, up, 2]]}", "", "within its rate"),
        (ROWS + "parameters: {p: 0.1}\nscenarios: [{p: 0.3, cost: 10 * p}]", "", "only fixed"),
        (ROWS + "parameters: {weight: 7, cost: weight}\nscenarios: [{p: 1, weight: 6}]", "", "too"),
        (ROWS + "parameters: {cost: 1}\nscenarios: t.csv", "p,count\n0,9\n1,1", "mean 'weight'"),
        (ROWS + "parameters: {cost: 2 * p}\nscenarios: t.csv", "p,cots\n0,9\n1,1", "mean 'cost'"),
        (ROWS.replace("cost", "P") + "scenarios: t.csv", "p\n0.1\n0.2", "a column for each"),
        (ROWS + "scenarios: t.csv", "Probability (%),p,cost\n90,0,1\n10,1,1", "has the weights"),
        (ROWS + "parameters: {p: 0, cost: 1}\nscenarios: t.csv", "name,calm,bad\np,0,1", "none of"),
        (MATRIX + "parameters: {p: 0.1}", ",a,b\na,rest,p\nb,0,100", "are percentages"),
        (MATRIX, ",a,b\na,rest,10%\nb,0,100", "are percentages"),
        (MATRIX + MANY, ",a,b,dead\na,rest,0.1,p\nb,0,1,0", "has a column but no row"),
        (TABLE, HEADER + "a,a,0.1,1\na,a,0.1,1\na,a,rest,0", "line 3: an earlier row"),
        *(
            (TABLE, f'{HEADER}a,a,1,"{cell}"', "line 2, column reward")
            for cell in ("1e-3-5e-3", "1/4-1/2", "(10-20)", "c+-2", "5*10-3", "max(c, 1,500.5)")
        ),
        (ROWS + "parameters: {p: 1, cost: 10\N{MINUS SIGN}20}", "", "finite number"),
        (ROWS + "parameters: {p: 1, cost: (1e3)}", "", "negative amount"),
    ],
)
def test_what_could_be_misread_is_refused(saved, config, table, cause):
    with pytest.raises(InputError, match=cause):
        returnci.distribution(saved(config, table))


@pytest.mark.parametrize(
    ("config", "table", "mean"),
    [
        (ROWS + "scenarios: t.csv", "Weight,P,COST\n0.75,0.2,1\n0.25,0.4,2", 0.35),
        (ROWS + "parameters: {cost: 9, p: q}\nscenarios: t.csv", "Q,Cost\n0.2,1\n0.4,2", 0.5),
        (ROWS.replace("cost", "P") + "scenarios: t.csv", "P,p\n1,0.2\n2,0.4", 0.5),
        (ROWS + "parameters: {m: 0.5, k: 1}\nscenarios: t.csv", "p,cost\nm,k\n0,0", 0.25),
        (TABLE, HEADER + "a,a,0.9999999999999,0\na,a,rest,1e13", 1),
        (TABLE, HEADER + "a,a,rest,0\na,a,1 - exp(-1e-17),1e17", 1),
    ],
)
def test_the_mean_is_that_of_the_model_meant(saved, config, table, mean):
    assert returnci.distribution(saved(config, table)).mean == pytest.approx(mean, rel=1e-3)


@pytest.mark.parametrize(("name", "cause"), [("cots", "mean 'cost'"), ("p", "scenarios give")])
def test_a_value_that_would_change_nothing_is_refused(saved, name, cause):
    path = saved(ROWS + "parameters: {cost: 1, p: 1}\nscenarios: [{p: 0}, {p: 1}]")
    swept = jobs.expand(read(path, [f"sweep.parameters.{name}=[0.5]"])).points[0].job.loaded
    for loaded in (load(path, [f"parameters.{name}=0.5"]), swept):
        with pytest.raises(InputError, match=cause):
            loaded.config.subject()


def test_compare_takes_scenarios_of_a_price_alone(saved):
    config = "model: {kind: table, path: t.csv, columns: {reward: {q: price, c: -1}}}\n"
    table = "state,next_state,probability,q,c\na,a,1,2,3"
    both = load(saved(config + "scenarios: [{price: 1}, {price: 4}]", table))
    assert comparing.compare(both, both, None).new.mean == pytest.approx(2)


def test_compare_sets_a_parameter_that_only_one_has(saved):
    scenarios = "\nscenarios: [{p: 0.25}, {p: 0.75}]"
    new = saved(ROWS + "parameters: {cost: 1, p: 1}" + scenarios)
    old = saved(ROWS.replace("cost", "2") + "parameters: {p: 1}" + scenarios, name="old.yaml")

    def compared(*overrides):
        return comparing.compare(load(new, overrides), load(old, overrides), None)

    assert compared("parameters.cost=6").difference.mean == pytest.approx(2)
    with pytest.raises(InputError, match="mean 'cost'"):
        compared("parameters.cots=6")
