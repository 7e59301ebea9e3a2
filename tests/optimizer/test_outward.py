"""`optimize` with random rewards, against two steps that quadrature solves."""

import numpy as np
import pytest
from scipy import optimize, stats

import returnci
from returnci.optimizer import outward

LAWS = {"safe": stats.uniform(1, 1), "bet": stats.norm(2.5, 2)}
MIDDLES = (np.arange(20_000) + 0.5) / 20_000


def model(sign):
    paid = [f"{sign} * uniform(1, 2)", f"{sign} * normal(2.5, 2)"]
    table = {"state": [0, 0], "action": list(LAWS), "next_state": [0, 0], "probability": [1, 1]}
    return returnci.MDP.from_table(table | {"reward": paid})


def least_miss(x):
    seconds = (np.min([b.cdf(x - a.ppf(MIDDLES)) for b in LAWS.values()], 0) for a in LAWS.values())
    return min(each.mean() for each in seconds)


def returns(policy, sign):
    """Equally likely returns, when the policy sees the first reward as it was drawn."""
    first = LAWS[policy.act(0)].ppf(MIDDLES[10::20])
    betting = policy.rows(np.zeros(len(first), int), 1, sign * first) == 1
    second = {name: law.ppf(MIDDLES[10::20]) for name, law in LAWS.items()}
    return (first[:, None] + np.where(betting[:, None], second["bet"], second["safe"])).ravel()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_best_floor_lies_between_the_two_bounds(sign):
    objective = "maximize" if sign > 0 else "minimize"
    best = returnci.optimize(
        model(sign), 1, horizon=2, delta=0.2, tolerance=0.02, objective=objective
    )
    exact = optimize.brentq(lambda x: least_miss(x) - 0.2, 0, 6, xtol=1e-4)
    assert exact - 0.2 <= sign * best.guaranteed <= exact <= sign * best.unbeatable <= exact + 0.2
    assert best.policy.tracks
    assert "did not reach" not in " ".join(best.notes)
    earned = returns(best.policy, sign)
    assert np.mean(earned < sign * best.guaranteed) <= 0.2
    assert sign * best.mean == pytest.approx(earned.mean(), abs=0.02)


def test_the_cvar_and_the_mean_under_a_limit():
    best = returnci.optimize(model(1), 1, horizon=2, delta=0.4, criterion="cvar", tolerance=0.03)
    worst = np.sort(returns(best.policy, 1))[:400_000].mean()
    assert best.guaranteed - 1e-3 <= worst <= best.unbeatable <= best.guaranteed + 0.3
    asked = {"criterion": "mean", "at_least": 1.5, "tolerance": 0.03}
    best = returnci.optimize(model(1), 1, horizon=2, delta=0.1, **asked)
    earned = returns(best.policy, 1)
    assert np.mean(earned < 1.5) <= best.guaranteed <= 0.1
    assert 4 < earned.mean() <= best.best_mean <= earned.mean() + 0.5


@pytest.mark.pays("outward: the draws beyond the bins")
def test_the_draws_beyond_the_bins_are_paid_for(monkeypatch):
    def as_wide_as_allowed(table, way, count, fine, allowed):
        return lotteries(table, way, count, fine, allowed)[0], 0.99 * allowed

    lotteries = outward.lotteries
    monkeypatch.setattr(outward, "lotteries", as_wide_as_allowed)
    table = {"state": [0], "next_state": [0], "probability": [1], "reward": ["uniform(1, 2)"]}
    best = returnci.optimize(returnci.MDP.from_table(table), 1, horizon=1, at_least=3)
    assert best.unbeatable <= 1 - 1e-5
