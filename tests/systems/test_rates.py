"""Returns in continuous time, against closed forms and an oracle."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import returnci
from returnci.law.transform import Accuracy
from returnci.numerics.work import Work
from tests import phase_oracle, rate_oracle

FULL = "RATE_MODELS" in os.environ


def config(rows, rewards=None, model=(), **keys):
    given = {"kind": "rates", "rows": rows, "rewards": rewards, **dict(model)}
    return {"model": given, "gamma": 1, "simulation": {"trajectories": 0}, **keys}


def holds(found, exact, within, digits=1e-7):
    slack = digits * abs(exact)
    return found.low - slack <= exact <= found.high + slack and found.high - found.low <= within


@pytest.mark.parametrize(
    ("fails", "repair", "mean", "high", "cvar", "far"),
    [
        (0.001, 0.1, 86.634644, 161.790706, 186.96449, 218.695969),
        (0.001, 2, 4.377561, 8.197048, 9.48248, 11.103611),
        (0.0001, 0.25, 3.501, 14.492246, 19.92828, 26.947343),
    ],
)
def test_downtime_in_a_year(fails, repair, mean, high, cvar, far):
    rows = [["up", "down", fails], ["down", "up", repair]]
    law = returnci.distribution(config(rows, {"down": 1}, horizon=8760))
    assert law.mean == pytest.approx(mean, rel=1e-6)
    assert holds(law.quantile(0.95), high, high / 100)
    assert holds(law.cvar(0.95), cvar, cvar / 100, 1e-6)
    assert holds(law.quantile(0.995), far, far / 100)


def test_a_disability_annuity():
    rows = [["active", "ill", 0.02], ["active", "dead", 0.01], ["ill", "dead", 0.05]]
    keys = {"gamma": math.exp(-0.04), "horizon": 20}
    law = returnci.distribution(config(rows, {"ill": 1}, {"terminal": ["dead"]}, **keys))
    assert law.mean == pytest.approx(1.4884437176, rel=1e-9)
    assert holds(law.quantile(0.95), 9.1141563, 0.092)
    assert holds(law.cvar(0.95), 11.178078, 0.112)
    assert holds(law.quantile(0.995), 13.1233439, 0.132)
    assert (law.quantile(0.699).low, law.quantile(0.699).high) == (0, 0)


def test_racing_jumps_keep_their_own_rewards():
    rows = [[0, 1, 2, 10], [0, 1, 3, 0], [0, 0, 5, 1], [1, 2, 4]]
    law = returnci.distribution(config(rows, model={"terminal": [2]}))
    assert law.mean == pytest.approx(5) and holds(law.quantile(0.95), 13, 0)


def violations(model, report, rng):
    """The ends and inner ends that the oracle refutes."""
    found = report.intervals["sharp"]
    width = max(found.high - found.low, 1e-7 * abs(found.high), 1e-12)
    if math.isinf(width):
        return []
    noise = width / (4_000 if FULL else 500)
    ends = np.array([found.low, found.inner_low, found.inner_high, found.high])
    ways = np.array([-1, 1, -1, 1])
    above, unsure = rate_oracle.above(model, ends + 4 * noise * ways, width, noise, rng)
    excess = ways * (above - [0.975, 0.975, 0.025, 0.025])
    return ends[excess > 4e-5 + 3 * unsure].tolist()


def within_tolerance(found):
    gap = (found.inner_low - found.low) + (found.high - found.inner_high)
    return (
        gap <= max(0.01 * (found.inner_high - found.inner_low), 1e-9 * abs(found.high)) < math.inf
    )


def test_drawn_models_over_eight_orders_of_magnitude():
    seeds = range(int(os.environ["RATE_MODELS"])) if FULL else (0, 1, 3, 4)
    false, loose = [], []
    for seed in seeds:
        model = rate_oracle.drawn(seed)
        report = returnci.run(model.config(methods=["sharp"]))
        false += [(seed, end) for end in violations(model, report, np.random.default_rng(seed))]
        loose += [] if within_tolerance(report.best) else [seed]
    print(f"{len(seeds)} models, false: {false}, loose: {loose}")
    assert false == [] and len(loose) <= 0.03 * len(seeds)


def test_the_oracle_refutes_an_interval_that_is_a_little_too_short():
    model = rate_oracle.Rates([(0, 1, 1.0, 0.0)], [1.0, 0.0], math.inf)
    found = returnci.run(model.config(methods=["sharp"], delta=0.054))
    assert found.best.high in violations(model, found, np.random.default_rng(0))


def refuted(law, runs):
    """The bounds on quantiles, on CVaR and on a threshold that these simulated runs refute."""
    found, slack, count = [], 1e-9 * (1 + np.abs(runs).max()), len(runs)

    def too_many(hits, chance):
        return stats.binom.sf(hits.sum() - 1, count, chance) < 1e-6

    for level in (0.05, 0.95):
        ends = law.quantile(level)
        if too_many(runs < ends.low - slack, level) or too_many(
            runs > ends.high + slack, 1 - level
        ):
            found.append(("quantile", level, ends))
    edge, ends = np.quantile(runs, 0.95), law.cvar(0.95)
    worst = edge + np.maximum(runs - edge, 0) / 0.05
    error = 5 * worst.std() / count**0.5 + slack
    if not ends.low - error <= worst.mean() <= ends.high + error:
        found.append(("cvar", ends))
    ends = law.below(law.mean)
    if too_many(runs < law.mean - slack, ends.high) or too_many(
        runs > law.mean + slack, 1 - ends.low
    ):
        found.append(("threshold", ends))
    return found


def test_drawn_models_with_phases_and_discounts():
    seeds, loose = range(60) if FULL else (2, 3, 14, 24), []
    for seed in seeds:
        model, rng = phase_oracle.drawn(seed), np.random.default_rng(seed)
        runs = phase_oracle.simulated(model, 200_000 if FULL else 20_000, rng)
        law = returnci.distribution(model.config(tolerance=0.05, budget=0.2))
        assert law.mean == pytest.approx(phase_oracle.mean(model), abs=1e-8), seed
        assert law.std == pytest.approx(runs.std(), rel=0.05), seed
        assert refuted(law, runs) == [], seed
        found, width = law.quantile(0.95), np.ptp(np.quantile(runs, [0.025, 0.975]))
        assert refuted(law, runs + 0.2 * width) != [], seed  # The check can fail.
        loose += [seed] if found.high - found.low > 0.05 * width else []
    assert len(loose) <= 0.03 * len(seeds), loose


def agrees_with_runs(model, **keys):
    """Both ends, against the oracle's own simulation."""
    found = returnci.run(model.config(methods=["sharp"], delta=0.1, **keys))
    runs = rate_oracle.simulated(model, 20_000, np.random.default_rng(0))
    best = found.best
    assert max(np.mean(runs < best.low), np.mean(runs > best.high)) < 0.056
    assert min(np.mean(runs <= best.inner_low), np.mean(runs >= best.inner_high)) > 0.044
    assert found.mean == pytest.approx(runs.mean(), abs=4 * runs.std() / 141)
    assert found.std == pytest.approx(runs.std(), rel=0.05)
    return best


def test_a_discount_with_no_end_and_rewards_of_both_signs():
    model = rate_oracle.Rates([(0, 1, 0.3, -2), (1, 0, 0.5, 1)], [1, -1, 0], math.inf, 0.5)
    best = agrees_with_runs(model, tolerance=0.05)
    assert best.inner_low - best.low < 0.05 * (best.high - best.low)


def test_a_sparse_chain_takes_many_steps():
    rng, size = np.random.default_rng(0), 150
    rows = [(s, (s + k) % size, rng.uniform(1, 9), 0) for s in range(size) for k in (1, 37)]
    model = rate_oracle.Rates(rows, [*rng.uniform(-1, 1, size).tolist(), 0], 40.0)
    law = returnci.distribution(model.config()).law
    line = law.surrogate(1, Accuracy(1, 1e-12), Work(1e10)).transform.tilted(0.0, Work(1e10))
    values, errors = line.characteristic(0.5, range(4), 0.0, Work(1e10))
    exact = rate_oracle.characteristic(model, 0.5 * np.arange(4))
    assert (
        np.abs(values * math.exp(line.cumulant) - exact) <= errors
    ).all() and errors.max() < 1e-6


def test_many_discounted_jumps_cancel():
    """Shot noise, which is normal to far within the tolerance."""
    rows = [["on", "on", 5e5, 1], ["on", "on", 5e5, -1]]
    keys = {"gamma": math.exp(-1), "horizon": 0.1, "tolerance": 0.05}
    law, std = returnci.distribution(config(rows, **keys)), math.sqrt(1e6 * -math.expm1(-0.2) / 2)
    assert law.std == pytest.approx(std) and holds(law.quantile(0.95), 1.6448536 * std, std / 6)


def test_rates_that_change_with_age(tmp_path):
    lines = ["state,next_state,rate,reward,time"]
    for month in range(120):
        age = 60 + (month + 0.5) / 12
        falls = 4e-4 + 3.4674e-6 * math.exp(0.138155 * age)
        dies, time = 5e-4 + 7.5858e-5 * math.exp(0.087498 * age), 60 + month / 12
        lines += [f"well,sick,{falls},0,{time}", f"sick,well,{falls / 10},0,{time}"]
        lines += [f"{state},dead,{dies},50000,{time}" for state in ("well", "sick")]
    (path := tmp_path / "rates.csv").write_text("\n".join(lines))
    model = {"path": path, "first_time": 60, "terminal": ["dead"]}
    keys = {"gamma": None, "discount_rate": "5%", "horizon": 10}
    law = returnci.distribution(config(None, {"well": -3254.65, "sick": 2e4}, model, **keys))
    assert law.mean == pytest.approx(36.6135, abs=0.3)  # Smooth rates give these two.
    assert holds(law.quantile(0.995), 150_276, 1_760, digits=4e-4)


def test_a_last_regime_and_a_final_reward():
    frame = {"state": ["a", "a"], "next_state": ["b", "b"], "rate": [1, 3], "time": [0, 0.5]}
    model = {"path": frame, "terminal": ["b"]}
    law = returnci.distribution(config(None, {"a": 1}, model))
    assert holds(law.quantile(0.95), 0.5 + (math.log(20) - 0.5) / 3, 0.014)
    law = returnci.distribution(config(None, {"a": 1}, model, horizon=0.75, final_reward={"a": 10}))
    assert holds(law.below(5), 1 - math.exp(-1.25), 0.003)
    assert (law.quantile(0.9).low, law.quantile(0.9).high) == (10.75, 10.75)


def test_an_atom_can_be_the_whole_interval():
    rows = [["up", "down", 1e-6], ["down", "up", 1]]
    report = returnci.run(config(rows, {"down": 1}, horizon=20))
    assert (report.best.low, report.best.high) == (0, 0)


def test_rare_returns_far_out_on_both_sides():
    rows = [(0, 1, 1, 0), (0, 2, 1, 0), (0, 3, 1e4, 0), (1, 3, 1e-4, 0), (2, 3, 1e-2, 0)]
    model = rate_oracle.Rates(rows, [1, -1, 5, 0], math.inf)
    report = returnci.run(model.config(methods=["sharp"]))
    assert within_tolerance(report.best) and not violations(model, report, np.random.default_rng(0))


@pytest.mark.parametrize("paid", [0, 1e-9])
def test_some_runs_never_end(paid):
    rows, model = [["a", "end", 0.99, paid], ["a", "stuck", 0.01]], {"terminal": ["end"]}
    report = returnci.run(config(rows, {"a": 1, "stuck": 1}, model, side="upper"))
    exact = math.log(0.99 / 0.04)
    assert report.mean == math.inf and exact <= report.best.high < 1.01 * exact
    with pytest.raises(returnci.NotApplicable, match="diverges"):
        returnci.run(config(rows, {"a": 1, "stuck": 1}, model, delta=0.01))


def phased(rows, rewards, **keys):
    names = "state", "next_state", "rate", "time"
    table = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    return config(None, rewards, {"path": table, "terminal": ["end"]}, **keys)


def test_a_run_may_be_trapped_long_after_it_last_earned():
    rows = [("a", "b", 1, 0), ("a", "b", 1, 1), ("b", "stuck", 4e-5, 0), ("b", "end", 96e-5, 0)]
    law = returnci.distribution(phased(rows, {"a": 1, "stuck": 1}))
    assert holds(law.quantile(0.95), math.log(96), 0.05)
    assert law.cvar(0.95).low == math.inf


def test_a_jump_that_stops_before_a_run_can_arrive_is_never_made():
    rows = [("a", "b", 1, 1), ("b", "stuck", 1, 0), ("b", "stuck", 0, 1), ("b", "end", 1, 0)]
    assert returnci.distribution(phased(rows, {"a": 1, "stuck": 1})).mean == pytest.approx(2)


@pytest.mark.parametrize("keys", [{"copies": 3}, {"scenarios": [{"q": 0}, {"q": 0.02}]}])
def test_runs_that_never_end_are_not_added_up(keys):
    rows = [["a", "end", 1], ["a", "stuck", "q" if "scenarios" in keys else 0.01]]
    with pytest.raises(returnci.NotApplicable, match="goes on earning for ever"):
        returnci.run(config(rows, {"a": 1, "stuck": 1}, {"terminal": ["end"]}, **keys))


@pytest.mark.parametrize(("shape", "gamma"), [(0.9, 1), *[(1.5, 0.96)] * FULL])
def test_claims_with_no_variance(shape, gamma):
    rng, runs = np.random.default_rng(0), 400_000
    owner = np.repeat(np.arange(runs), rng.poisson(2, runs))
    claims = 10 * rng.pareto(shape, len(owner)) * gamma ** rng.uniform(0, 2, len(owner))
    low, high = np.quantile(np.bincount(owner, claims, runs) - 3 * gamma**2, [0.9485, 0.9515])
    rows, keys = [["a", "a", 1, f"lomax(shape={shape}, scale=10)"]], {"final_reward": {"a": -3}}
    keys |= {"horizon": 2, "gamma": gamma, "tolerance": 0.05, "side": "upper"}
    report = returnci.run(config(rows, **keys))
    best = report.best
    assert low <= best.high <= 1.06 * best.inner_high and best.inner_high <= high
    assert any("is infinite" in note for note in report.notes)


@pytest.mark.parametrize(
    ("rate", "claim", "level", "exact", "cvar"),
    [
        (10, "gamma(shape=2, scale=500)", 0.995, 21_764.00397, 23_567.8907),
        *[(100, "lognormal(meanlog=0, sdlog=2)", 0.999, 5_853.06, 9_471)] * FULL,
        (10, "lomax(shape=2.5, scale=1500)", 0.995, 41_805.3, 62_399),
    ],
)
def test_claims_that_arrive_at_a_rate(rate, claim, level, exact, cvar):
    law = returnci.distribution(config([["open", "open", rate, claim]], horizon=1))
    assert holds(law.quantile(level), exact, exact / 100, digits=5e-5)
    assert holds(law.cvar(level), cvar, cvar / 100, digits=1e-4)


def test_copies_and_scenarios():
    rows, model = [["a", "b", "q"]], {"terminal": ["b"]}
    three = returnci.run(config(rows, {"a": 1}, model, parameters={"q": 2}, copies=3, side="upper"))
    assert 3.147896 <= three.best.high < 3.18  # Erlang's law
    either = config(rows, {"a": 1}, model, scenarios=[{"q": 1}, {"q": 4}], thresholds=[1])
    (found,) = returnci.run(either).thresholds
    assert holds(found, 1 - (math.exp(-1) + math.exp(-4)) / 2, 0.005)


def test_simulated_runs_have_the_law():
    rows = [["a", "b", 2, "exponential(mean=3)"], ["b", "a", 1], ["b", "c", 0.5, -1]]
    given = config(rows, {"a": 1}, {"terminal": ["c"]}, gamma=0.9, horizon=2.5, tolerance=0.1)
    given |= {"simulation": {"trajectories": 20_000}, "final_reward": {"b": 4}}
    report = returnci.run(given)
    runs = report.details.check.returns
    assert runs.mean() == pytest.approx(report.mean, abs=4 * report.std / 141)
    assert runs.std() == pytest.approx(report.std, rel=0.03)


def test_a_sweep_over_a_rate_and_the_horizon(cli, in_a_thread):
    given = config([["a", "b", "q"]], {"a": 1}, {"terminal": ["b"]}, parameters={"q": 1})
    given["sweep"] = {"parameters.q": [0, 2.5], "horizon": [0.5, 2.5]}
    Path("m.yaml").write_text(json.dumps(given))
    said = cli("sweep", "m.yaml", "--no-plots").stdout
    assert "0.2854" in said and "0.39923" in said  # (1 - exp(-q T)) / q


def test_a_model_with_no_jump_has_figures(cli):
    Path("m.yaml").write_text(json.dumps(config([["a", "a", 0]], {"a": 2}, horizon=2.5)))
    assert cli.json("run", "m.yaml")["mean"] == 5
