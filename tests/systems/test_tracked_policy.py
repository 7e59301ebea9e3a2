"""Policies that look at the return so far, as users give them: in files, and as objects."""

import math

import numpy as np
import pytest

import returnci
from returnci.bounds import quantiles
from returnci.checks.monitor import Run, monitor
from returnci.config import certifying
from returnci.config.loading import load
from returnci.core.errors import InputError
from returnci.core.settings import Question
from returnci.law import augmented_law
from returnci.model.tracking import TrackingPolicy
from returnci.output.export import write_csv
from returnci.pipeline.certify import Gate
from returnci.solver.rules import Rule, Terms
from returnci.systems.finite.model import Model
from tests.tracked import Case, beyond, mean_of_lowest, quantile, random_case

OUTCOMES = [
    ["in", "safe", "in", 1, 1],
    ["in", "bet", "in", 0.5, 3],
    ["in", "bet", "in", 0.5, -1],
]
# Bet until 2 is earned. Over three steps: 5 (1/2), 3 (1/4), 1 (1/8) and -3 (1/8).
CAUTIOUS = "state,earned,action\nin,,bet\nin,2,safe\n"


def config(tmp_path, text, **keys):
    (tmp_path / "policy.csv").write_text(text)
    policy = {"kind": "table", "path": str(tmp_path / "policy.csv")}
    model = {"kind": "table", "rows": OUTCOMES}
    return {"model": model, "policy": policy, "gamma": 1, "horizon": 3, **keys}


def subject_of(case):
    rule = Rule("array", "the policy", given=case.columns)
    return Model(case.mdp, "the model").under(Terms(rule, case.gamma, case.horizon))


@pytest.mark.parametrize(
    "text",
    [
        CAUTIOUS,
        "Action;Earned;State;Step\nsafe;1,5;in;7\n\nbet;-inf;in;7\n",
        "state,earned,action,probability\nin,-9,bet,1\nin,2,safe,1\nin,2,bet,0\n",
    ],
)
def test_a_file_with_an_earned_column_is_bounded_exactly(tmp_path, text):
    report = returnci.run(config(tmp_path, text, delta=0.3, thresholds=[3]))
    assert (report.best.low, report.best.high, report.best.method) == (1, 5, "sharp")
    assert (report.range.low, report.range.high, report.mean) == (-3, 5, 3)
    assert report.std == pytest.approx(math.sqrt(7))
    assert report.thresholds[0].low <= 0.25 <= report.thresholds[0].high < 0.25 + 1e-12
    assert set(report.skipped) == {"azuma", "freedman", "subgaussian", "chernoff"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CAUTIOUS + "out,3,bet\n", "line 4: state 'out' is not in the model"),
        (CAUTIOUS + "in,3,fold\n", "line 4: state 'in' has no action 'fold'"),
        (CAUTIOUS + "in,lots,bet\n", "line 4, column earned: 'lots'"),
        (CAUTIOUS + "in,2.0,bet\n", "line 4: .* already has a row"),
        ("state,step,earned,action\nin,0.5,,bet\n", "line 2.* whole"),
        ("state,earned,action,probability\nin,,bet,0.5\n", "line 2: .* sum to 0.5"),
        ("state,earned,action\nin,0,bet\n", "no action in state 'in' with -1 earned after 1 step"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        returnci.run(config(tmp_path, text))


def test_copies_and_logs_refuse_it(tmp_path):
    (tmp_path / "log.csv").write_text("state,action,next_state,reward\nin,bet,in,3\nin,bet,in,-1\n")
    log = {"kind": "log", "path": str(tmp_path / "log.csv"), "reward_range": [-1, 3]}
    for keys in ({"copies": 5}, {"model": log}):
        with pytest.raises(InputError, match="cannot take a policy that looks at the return"):
            returnci.run(config(tmp_path, CAUTIOUS, **keys))


def test_thresholds_survive_the_file(tmp_path):
    mdp = returnci.MDP.from_outcomes(*zip(*OUTCOMES, strict=True))
    earned = np.array([-np.inf, -1e-17, 0.1 + 0.2, 1.125, 123.456, 1e22])
    zeros = np.zeros(6, dtype=int)
    policy = TrackingPolicy(mdp, zeros, zeros, earned, np.arange(6) % 2)
    keys = config(tmp_path, "")
    write_csv(tmp_path / "policy.csv", policy.columns())
    assert load(keys).config.subject().policy.earned.tolist() == earned.tolist()
    assert [policy.act("in", 4, x) for x in (0.3, 0.1 + 0.2)] == ["bet", "safe"]
    assert certifying.certify(load(keys), Gate(-3, None)).verdict == "certified"


@pytest.mark.parametrize("seed", [2, 14, 23])
@pytest.mark.pays("augmented: a CVaR away from its quantile")
def test_the_search_over_cells_meets_the_tolerance(monkeypatch, seed):
    monkeypatch.setattr(augmented_law, "_FEW", 0)
    monkeypatch.setattr(augmented_law, "_MANY", 0)
    case = random_case(seed)
    subject, law, question = subject_of(case), case.law(), Question(0.21)
    found = subject.cdf(question).quantiles("both")
    low, high = quantile(law, 0.105), quantile(law, 0.895)
    assert subject.cdf(question).atoms is None and found.met
    assert found.lower.low <= low <= found.lower.high <= found.lower.low + 0.01 * (high - low)
    assert found.upper.low <= high <= found.upper.high <= found.upper.low + 0.01 * (high - low)
    tails = subject.tails(question)
    worst = quantiles.cvar(tails, -1, 0.3, 0.01)
    assert worst.met and worst.bounds.low <= mean_of_lowest(law, 0.3) <= worst.bounds.high
    deepest = quantiles.cvar(tails, -1, law[min(law)] / 2, 0.01).bounds
    assert deepest.low <= min(law) <= deepest.high
    x = float(0.37 * low + 0.63 * high)
    (chance,) = tails.probabilities(-1, [x])
    assert chance.met
    assert chance.bounds.low <= beyond(law, -1, x) <= chance.bounds.high


def test_simulated_runs_follow_the_enumerated_law():
    for seed in (2, 5, 8, 11, 14, 17):
        case = random_case(seed)
        terms = {"horizon": case.horizon, "trajectories": 4000}
        returns = returnci.simulate(case.mdp, case.columns, case.gamma, **terms).returns
        law = case.law(float)
        for x in np.quantile(returns, [0.1, 0.5, 0.9]) + 1e-9:
            assert np.mean(returns < x) == pytest.approx(beyond(law, -1, x), abs=0.035)


def test_a_run_that_ends_needs_no_horizon():
    """Quit once 3 is earned; until then each step pays 1, and ends the run half of the time."""
    outcomes = [(0, 0, 0, 0.5, 1, False), (0, 0, 0, 0.5, 1, True), (0, 1, 0, 1.0, 0, True)]
    case = Case(outcomes, [(0, 0, -math.inf, 0, 1.0), (0, 0, 3, 1, 1.0)], 1.0, math.inf)
    found = returnci.certify(case.mdp, case.columns, 1, at_most=2, delta=0.3)
    assert found.verdict == "certified" and found.miss_probability.high == pytest.approx(0.25)


def test_the_monitor_holds_a_run_to_what_it_has_earned(tmp_path):
    subject = load(config(tmp_path, CAUTIOUS)).config.subject()

    def alarm(actions, rewards):
        states = ["in"] * len(rewards)
        return monitor(subject, Question(0.05), Run(states, np.array(rewards), states, actions))

    assert not alarm(["bet", "bet", "safe"], [-1.0, 3.0, 1.0]).alarm
    late = alarm(["bet", "bet", "bet"], [-1.0, 3.0, 3.0])
    assert late.step == 3 and "does not take action 'bet' in state 'in' with 2" in late.reason
    assert alarm(None, [3.0, 3.0]).step == 2
    assert "below the centre" in alarm(None, [-1.0] * 30).reason


def test_the_monitor_raises_few_false_alarms(tmp_path):
    text = "state,earned,action\nin,,bet\nin,15,safe\n"
    subject, rng = (
        load(config(tmp_path, text, horizon=20)).config.subject(),
        np.random.default_rng(0),
    )
    alarms = 0
    for _ in range(60):
        rewards = []
        for _ in range(20):
            rewards.append(1.0 if sum(rewards) >= 15 else rng.choice([3.0, -1.0]))
        run = Run(["in"] * 20, np.array(rewards), ["in"] * 20)
        alarms += monitor(subject, Question(0.2), run).alarm
    assert alarms <= 12
