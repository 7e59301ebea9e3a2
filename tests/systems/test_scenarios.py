"""Scenarios, portfolios and Poisson counts, against published cases and exact enumeration."""

import json
import math
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import optimize, stats

import returnci
from returnci.config.loading import load
from returnci.law import batch, portfolio
from returnci.law.transform import Accuracy
from returnci.numerics.work import Work
from returnci.sweep import sweep_table
from tests import shared_cases as cases

MODELS = int(os.environ.get("SCENARIO_MODELS", "16"))
QUIET = {"simulation": {"trajectories": 0}}


def beta_scenarios():
    chances = np.linspace(0.02, 0.5, 100)
    density = stats.beta.pdf(chances, 20, 80)
    return cases.weighted("p", chances, density / density.sum())


@pytest.mark.parametrize(
    ("make", "mean", "tails"),
    [
        (cases.crisis, 10, {0.995: (67, 70.339947)}),
        (cases.life_years, 637.870538, {0.95: (828, 843.996964)}),
        (lambda: cases.trial(**beta_scenarios()), 100, {0.95: (138, 148.417039)}),
        (
            lambda: cases.vasicek(**cases.normal_scenarios()),
            1,
            {0.99: (9, 11.797650), 0.999: (16, 19.925435)},
        ),
        (
            lambda: cases.exposures(Path(), **cases.normal_scenarios()),
            79.05,
            {0.99: (480, 615.083753), 0.999: (794, 936.345910)},
        ),
    ],
)
def test_known_cases_are_bracketed_within_the_tolerance(make, mean, tails, cli):
    last = max(tails)
    report = returnci.run(make() | {"quantiles": list(tails), "delta": round(1 - last, 9)})
    assert report.mean == pytest.approx(mean, rel=1e-7) and report.notes == ()
    assert report.best.inner_high <= tails[last][0] <= report.best.high <= 1.01 * tails[last][0]
    for found in report.quantiles:
        for bounds, exact in zip((found, found.cvar), tails[found.level], strict=True):
            assert bounds.low - 1e-6 <= exact <= bounds.high + 1e-6
            assert bounds.high - bounds.low <= 0.01 * exact


def test_thresholds_and_gates_cover_the_crisis():
    law = returnci.distribution(cases.crisis())
    found = law.below(67.5)
    beyond = stats.binom.sf(67, 1000, [0.005, 0.055]) @ [0.9, 0.1]
    assert beyond == pytest.approx(0.00448385, abs=5e-9)
    assert found.low <= 1 - beyond <= found.high < found.low + 5e-5
    with pytest.raises(returnci.InputError, match="Set `copies` in its config"):
        law.copies(2)


def test_the_command_says_what_is_covered(cli):
    Path("c.yaml").write_text(yaml.safe_dump(cases.crisis(delta=0.005)))
    shown = " ".join(cli("run", "c.yaml", "--no-plots").stdout.split())
    assert "summed across 1,000 runs over 1 step is at most 67." in shown
    assert "That covers which of the 2 scenarios holds, and chance." in shown
    assert cli.json("certify", "c.yaml", "--at-most", 67)["verdict"] == "certified"
    assert cli.json("certify", "c.yaml", "--at-most", 66, code=3)["verdict"] == "refuted"
    Path("one.yaml").write_text(yaml.safe_dump(cases.crisis(copies=None)))
    assert "for one fixed model" in cli.error("run", "one.yaml", "--set", "methods=azuma")
    sweep = json.loads((Path(__file__).parents[1] / "stored/7d25ea6/sweep/sweep.json").read_text())
    for point in sweep["points"]:
        point["report"]["config"] |= {"copies": "a.csv", "draws": 50}
        point["report"]["parameters"] = {}
    claim = sweep_table.claim(sweep_table.rows(sweep))
    assert "summed across its copies" in claim and "over the draws" in claim


def random_config(rng):
    """Three states whose chances and rewards depend on the scenario, and a policy that mixes."""
    count, paid = int(rng.choice([2, 20])), "c" if rng.random() < 0.6 else 2
    rows = [
        (step, state, action, after, chance, reward)
        for step in range(rng.integers(1, 3))
        for state in "xyz"
        for action in "uv"
        for after, chance, reward in zip(
            rng.choice([*"xyz", "over"], 3, replace=False),
            ("p / 2", "(1 - p) / 4", "rest"),
            rng.choice(np.array([paid, -1, 0, 3], object), 3),
            strict=True,
        )
    ]
    rows.append((0, "x", "u", "y", 0, 9))
    lines = [",".join(map(str, row)) for row in rows]
    Path("m.csv").write_text("\n".join(["step,state,action,next_state,probability,reward", *lines]))
    values = zip(
        rng.dirichlet(np.ones(count)), rng.choice([0, 1, 0.1, 0.5, 0.8], count), strict=True
    )
    scenarios = [{"weight": float(w), "p": float(p), "c": int(rng.integers(6))} for w, p in values]
    config = {
        "model": {"kind": "table", "path": "m.csv", "terminal": ["over"]},
        "scenarios": scenarios,
        "policy": "uniform",
        "gamma": float(rng.choice([1, 0.5])),
        "horizon": int(rng.integers(1, 4)),
        "final_reward": {"y": paid} if rng.random() < 0.5 else None,
        "delta": float(rng.choice([0.1, 0.002])),
        "simulation": {"trajectories": 300},
    }
    return config, rows


def one_run(config, rows, scenario, start):
    """The law of a return, as {value: probability}."""
    p, gamma, ended = scenario["p"], config["gamma"], Counter()
    chances = {"p / 2": p / 2, "(1 - p) / 4": (1 - p) / 4, "rest": 1 - p / 2 - (1 - p) / 4, 0: 0}
    last = max(row[0] for row in rows)
    here = Counter({(state, 0.0): chance for state, chance in start.items()})
    for step in range(config["horizon"]):
        before, here = here, Counter()
        for (state, total), mass in before.items():
            for _, _, _, after, chance, paid in (
                r for r in rows if r[:2] == (min(step, last), state)
            ):
                earned = total + gamma**step * scenario.get(paid, paid)
                into, key = (ended, earned) if after == "over" else (here, (after, earned))
                into[key] += mass * chances[chance] / 2
    for (state, total), mass in here.items():
        paid = (config["final_reward"] or {}).get(state, 0)
        ended[total + gamma ** config["horizon"] * scenario.get(paid, paid)] += mass
    return ended


@pytest.mark.parametrize("seed", range(MODELS))
def test_drawn_models_against_enumeration(seed, cli, monkeypatch):
    rng, size = np.random.default_rng(seed), 2**15
    config, rows = random_config(rng)
    if seed % 2:
        monkeypatch.setattr(batch, "_MOST_ATOMS", 0)

    def transform(scenario, start, exposure=1):
        """On the multiples of 1/16, which wrap around."""
        law, mass = one_run(config, rows, scenario, start), np.zeros(size)
        np.add.at(mass, (16 * exposure * np.array(list(law))).astype(int), list(law.values()))
        return np.fft.rfft(mass)

    book = [("x", 3, 1), ("y", 1, 2.5), ("x", 2, 4), ("z", 0, 7)]
    lines = [",".join(map(str, row)) for row in book]
    Path("book.csv").write_text("\n".join(["start,count,exposure", *lines]))
    start = {"x": "p / 2", "z": "rest"}
    keys, whole = [
        ({"start": start}, lambda s: transform(s, {"x": s["p"] / 2, "z": 1 - s["p"] / 2})),
        (
            {"copies": {"x": 30, "y": 5}},
            lambda s: transform(s, {"x": 1}) ** 30 * transform(s, {"y": 1}) ** 5,
        ),
        (
            {"copies": "poisson(9 * p)", "start": "y"},
            lambda s: np.exp(9 * s["p"] * (transform(s, {"y": 1}) - 1)),
        ),
        (
            {"copies": "book.csv"},
            lambda s: math.prod(transform(s, {x: 1}, e) ** n for x, n, e in book),
        ),
    ][seed // 2 % 4]
    mass = np.fft.fftshift(np.fft.irfft(sum(s["weight"] * whole(s) for s in config["scenarios"])))
    values, alpha = (np.arange(size) - size // 2) / 16, config["delta"] / 2
    (floor, ceiling), (low, high) = (
        values[np.searchsorted(mass.cumsum(), [alpha + tie, 1 - alpha - tie])]
        for tie in (1e-9, -1e-9)
    )
    report = returnci.run(config | keys)
    best, slack = report.best, 0.0101 * (high - low) + 1e-9
    assert low - slack <= best.low <= floor and ceiling <= best.high <= high + slack
    assert best.inner_low >= low and best.inner_high <= high
    assert report.mean == pytest.approx(mass @ values, abs=1e-6)
    assert report.std**2 == pytest.approx(mass @ values**2 - report.mean**2, rel=1e-5, abs=1e-5)
    returns = report.details.check.returns
    assert abs(returns.mean() - report.mean) <= 5 * report.std / math.sqrt(300) + 1e-9


def quantile_of(cdfs, level, top):
    return optimize.brentq(lambda x: np.mean(cdfs(x)) - level, 0, top)


@pytest.mark.parametrize("least", [0.2, 1e-5])
def test_runs_that_end_by_chance_are_followed_by_steps_or_solves(least):
    chances = np.linspace(least, 3 * least, 20)
    rows = [["in", "in", "rest", 1], ["in", "out", "q", 1]]
    model = {"kind": "table", "rows": rows, "terminal": ["out"]}
    scenarios = [{"q": q} for q in chances.tolist()]
    best = returnci.run(
        {"model": model, "scenarios": scenarios, "gamma": 1, "copies": 7, **QUIET}
    ).best
    low, high = (
        round(quantile_of(lambda x: stats.nbinom.cdf(x - 7, 7, chances), level, 1e8))
        for level in (0.025, 0.975)
    )
    assert best.low <= low <= best.inner_low and best.inner_high <= high <= best.high
    assert best.high - best.low <= 1.01 * (high - low)


@pytest.mark.parametrize("count", [1, 10])
def test_a_scenario_is_named_if_its_runs_earn_for_ever(count):
    """The loop is closed if k is 0, but only `enter` lets a run into it."""
    rows = [[0, 2, "rest", 1], [0, 1, "enter", 0], [1, 2, "k", 1], [1, 1, "rest", 1]]
    config = {"model": {"kind": "table", "rows": rows, "terminal": [2]}, "gamma": 1, **QUIET}
    config |= {"start": 0, "scenarios": [{"k": 1}, {"k": 0}] * count}
    assert returnci.run(config | {"parameters": {"enter": "k"}}).best.high == 1
    with pytest.raises(returnci.InputError, match=r"for ever.* in scenario 2, where k = 0"):
        returnci.run(config | {"parameters": {"enter": 0.001}})


def test_a_discounted_run_with_no_horizon():
    """With fair coins and gamma 1/2, the return is uniform on [0, 2 c]."""
    sizes = np.linspace(1, 3, 20)
    model = {"kind": "table", "rows": [[0, 0, 0.5, 0], [0, 0, 0.5, "c"]]}
    scenarios = [{"c": c} for c in sizes.tolist()]
    best = returnci.run({"model": model, "scenarios": scenarios, "gamma": 0.5, **QUIET}).best
    low, high = (quantile_of(lambda x: np.minimum(x / 2 / sizes, 1), a, 6) for a in (0.025, 0.975))
    assert best.low <= low <= best.inner_low and best.inner_high <= high <= best.high
    assert best.high - best.low <= 1.01 * (high - low)


def test_a_batch_of_a_matrix_agrees_with_its_scenarios_one_by_one(cli):
    Path("m.csv").write_text(",well,ill,dead\nwell,rest,p,0.01\nill,0.3,rest,2 * p\ndead,0,0,1")
    rewards = {"well": 1, "ill": "c"}
    model = {"kind": "matrix", "path": "m.csv", "rewards": rewards, "timing": "half"}
    config = {"model": model, "discount_rate": "3%", "horizon": 8, "copies": 20, **QUIET}
    scenarios = [{"p": 0.1, "c": 4}, {"p": 0.2, "c": 7}]
    alone, together = (returnci.run(config | {"scenarios": scenarios * n}) for n in (1, 10))
    means = [returnci.run(config | {"parameters": each}).mean for each in scenarios]
    assert together.mean == pytest.approx(np.mean(means)) == alone.mean
    for one, other in (alone.best, together.best), (together.best, alone.best):
        assert one.low <= other.inner_low and other.inner_high <= one.high
        assert one.high - one.low <= 1.01 * (one.inner_high - one.inner_low)


@pytest.mark.parametrize("rows", [1, 300])
def test_random_rewards_take_scenarios_and_exposures(rows, cli, monkeypatch):
    """A sum of normal claims is normal in each scenario, and one of uniform claims nearly so."""
    monkeypatch.setattr(portfolio, "FEW_ROWS", 2)
    exposures = np.linspace(1, 2, rows).round(1)
    Path("b.csv").write_text("\n".join(["start,exposure", *(f"a,{e}" for e in exposures)]))
    reward = "normal(m, 1)" if rows == 1 else "uniform(m - sqrt(3), m + sqrt(3))"
    model = {"kind": "table", "rows": [["a", "over", 1, reward]], "terminal": ["over"]}
    config = cases.loans({}, copies="b.csv", scenarios=[{"m": 1}, {"m": 1.1}]) | {"model": model}
    means, std = np.array([1, 1.1]) * exposures.sum(), np.linalg.norm(exposures)
    exact = quantile_of(lambda x: stats.norm.cdf(x, means, std), 0.95, 1000)
    best = returnci.run(config).best
    assert best.inner_high - 1e-3 * std <= exact <= best.high + 1e-3 * std
    assert best.high - best.inner_high < 0.04 * std


@pytest.mark.pays("portfolio: the chance of nothing")
@pytest.mark.parametrize("copies", [30, "poisson(30)"])
def test_a_sum_that_is_nearly_always_zero_has_that_ceiling(copies):
    scenarios = [{"pd": pd} for pd in [1e-4, 1e-3] * 10]
    config = cases.crisis(scenarios=scenarios, copies=copies)
    config["model"]["rows"][0][3] = 0.45
    report = returnci.run(config)
    assert report.best.high == 0 and report.notes == ()
    law = load(config).config.subject().law
    assert 0.9998 < law.holdings[0].nothing[0] < 1 - 1e-4 - 1e-15


@pytest.mark.pays("mixture: a cut part", "portfolio: a cut case's spread")
@pytest.mark.parametrize("copies", [50, "poisson(50)"])
def test_a_rare_and_huge_scenario_is_cut_out_of_a_batch(copies):
    sizes, weights = np.append(1 + np.arange(19) / 20, 1e9), np.append([0.98 / 19] * 19, 0.02)
    config = cases.loans({"a": 0.5}, copies=copies, **cases.weighted("c", sizes, weights))
    config["model"]["rows"][0][3] = "c"
    count = stats.binom(50, 0.5) if copies == 50 else stats.poisson(25)
    exact = quantile_of(lambda x: weights @ count.cdf(x / sizes), 0.95, 1000)
    best = returnci.run(config | {"tolerance": 0.03}).best
    assert best.inner_high - 1e-6 <= exact <= best.high + 1e-6 < best.inner_high + 1.2
    cut = load(config).config.subject().law.surrogate(1, Accuracy(0.1, 1e-3, 99, 0.04), Work(1e9))
    assert 0.01 < cut.cut_above(np.array([15e9])) <= 0.02 * count.sf(15) < 0.02 <= cut.cut


def test_a_few_copies_of_a_lumpy_run_get_their_exact_quantiles():
    """Listing them takes more than the first try allows."""
    rows = [[0, 0, 0.3, 1.7], [0, 0, 0.7, -2.11]]
    model = {"kind": "table", "rows": rows}
    best = returnci.run({"model": model, "gamma": 1, "horizon": 10, "copies": 4, **QUIET}).best
    exact = 3.81 * stats.binom.ppf([0.025, 0.975], 40, 0.3) - 40 * 2.11
    assert [best.low, best.high] == pytest.approx(exact, abs=1e-9)


def test_a_few_scenarios_keep_the_engines_that_suit_each():
    """Rare long stays make the transform useless, and the levels are exact."""
    rows = [["in", "in", "rest", 0], ["in", "in", "q", "c"], ["in", "out", 1e-3, 0]]
    scenarios = [{"weight": 0.99, "q": 1e-3, "c": 0.3}, {"weight": 0.01, "q": 2e-3, "c": 1e7}]
    model = {"kind": "table", "rows": rows, "terminal": ["out"]}
    report = returnci.run({"model": model, "scenarios": scenarios, "gamma": 1, **QUIET})
    assert 1.5 - 1e-9 <= report.best.high <= 1.5 * 1.01 and report.best.low == 0


BET = [["s", "keep", "e", 1, 1], ["s", "bet", "e", "p", 3], ["s", "bet", "e", "rest", 0]]


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize(("lucky", "mean"), [(0.9, 1.5), (0.5, 1.0)])
def test_one_policy_serves_every_scenario(lucky, mean, count):
    """One that saw the scenario would have a mean of 1.85 or 1.25."""
    model = {"kind": "table", "rows": BET, "terminal": ["e"]}
    config = {"model": model, "scenarios": [{"p": 0.1}, {"p": lucky}] * count, "gamma": 1}
    assert returnci.run(config | QUIET).mean == pytest.approx(mean)


def test_a_policy_is_not_chosen_on_the_draws_that_bound_it():
    model = {"kind": "table", "rows": BET, "terminal": ["e"]}
    config = {"model": model, "parameters": {"p": "uniform(0, 2/3)"}, "draws": 2, "gamma": 1}
    means = [
        load(config | {"simulation": {"seed": seed}}).config.subject().law.mean for seed in range(8)
    ]
    assert min(means) < 0.9 and 1 in means


def test_many_distinct_exposures_are_merged_and_paid_for(cli):
    exposures = np.random.default_rng(0).integers(20_000, 22_000, 600)
    Path("b.csv").write_text("\n".join(["start,exposure", *(f"loan,{e}" for e in exposures)]))
    config = cases.crisis(copies="b.csv", delta=0.005)
    subject = load(config).config.subject()
    assert len(subject.law._merged(0.004 * subject.law.std, 1e-6)[0][0].counts) < 50
    # Given k defaults the loss is k times the mean exposure, with a spread of under 5,000.
    chances = sum(w * stats.binom.pmf(range(601), 600, p) for w, p in ((0.9, 0.005), (0.1, 0.055)))
    count = np.searchsorted(chances.cumsum(), 0.995)
    best = returnci.run(config).best
    assert best.inner_high - 20_000 <= count * exposures.mean() <= best.high + 20_000
    assert best.high <= 1.01 * best.inner_high


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("start,exposure\nloan,1\nlone,2", "line 3, column start: no run can start in 'lone'"),
        ("start,exposure\nloan,1\nloan,-2", "line 3, column exposure: '-2' must be 0, or"),
        ("start,exposure\nloan,1\nloan,", "line 3, column exposure"),
        ("start,count\nloan,1.5", "line 2, column count: '1.5' must be a whole number"),
        ("start,exposure\nloan,0", "0 runs with an exposure above 0"),
        ("start,Balance\nloan,5", "If it is the exposure, call it `exposure`"),
        ("start,exposures\nloan,5", "looks like exposure"),
        ("state,exposure\nloan,5", "no column 'start'"),
        ("start\n" + "\n".join(map(str, range(101))), "101 different starts"),
    ],
)
def test_a_bad_portfolio_gets_a_located_error(text, words, cli):
    Path("b.csv").write_text(text)
    with pytest.raises(returnci.InputError) as error:
        returnci.run(cases.crisis(copies="b.csv"))
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("copies", "words"),
    [
        ("2 * poisson(3)", "not a number of runs"),
        ("poisson(2e9)", "needs a mean"),
        ("many", "whole"),
    ],
)
def test_a_bad_count_is_refused(copies, words):
    with pytest.raises(returnci.InputError, match=words):
        returnci.run(cases.crisis(copies=copies))
