"""What is left undone for a large model, and that leaving it changes no answer."""

import gc
import json
import weakref
from pathlib import Path

import numpy as np
import pytest

import returnci
from returnci.config import asking
from returnci.config.loading import load
from returnci.core import limits
from returnci.formats import model_checker, storm
from returnci.law import inversion
from returnci.numerics import graph, segments
from returnci.optimizer import grading
from returnci.simulation import processes, sampling

LOOSER = ["azuma", "freedman", "subgaussian", "chernoff"]
WALK = """mdp
module m
  x : [0..40]; floor : bool;
  [a] x<40 -> 0.5:(x'=x+1) + 0.5:(floor'=!floor);
  [b] x<40 -> 0.5:(x'=x+1) + 0.5:true;
endmodule
rewards [a] true : 1; [b] true : 1; endrewards
"""


def corridor(actions=("go",), size=30, pay=lambda move: 1, **keys):
    rows = [["state", "action", "next_state", "probability", "reward"]]
    rows += [
        [s, a, s + move, 0.5, pay(move)] for s in range(size) for a in actions for move in (0, 1)
    ]
    Path("m.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return {"model": {"kind": "table", "path": "m.csv", "terminal": [size]}, "gamma": 1, **keys}


@pytest.fixture
def low_limit(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda: monkeypatch.setattr(limits, "LISTED_STATES", 20)


def test_the_looser_methods_are_skipped_once_the_answer_is_exact(low_limit):
    whole = returnci.run(corridor())
    low_limit()
    spared, asked = returnci.run(corridor()), returnci.run(corridor(methods=[*LOOSER, "sharp"]))
    assert list(spared.skipped) == LOOSER
    assert "already exact" in spared.skipped["chernoff"]
    assert (spared.best.low, spared.best.high) == (whole.best.low, whole.best.high)
    assert (spared.mean, spared.std) == (whole.mean, whole.std)
    assert spared.simulation.coverage["sharp"] == whole.simulation.coverage["sharp"]
    assert spared.statistics.K is None
    assert list(asked.intervals) == list(whole.intervals)
    assert asked.statistics == whole.statistics


def test_they_are_run_while_the_answer_is_not_exact(low_limit):
    low_limit()
    found = returnci.run(corridor(pay=lambda move: move, gamma=0.97, horizon=50))
    assert found.best.low < found.best.inner_low
    assert list(found.intervals) == [*LOOSER, "sharp"]


@pytest.mark.parametrize(
    ("actions", "by_state", "files"),
    [
        ("ab", None, set()),
        ("ab", True, {"states", "policy", "ties", "causes"}),
        ("a", True, {"states", "causes"}),
    ],
)
def test_the_files_by_state_are_written_on_request(cli, low_limit, actions, by_state, files):
    low_limit()
    Path("c.yaml").write_text(json.dumps(corridor(actions, by_state=by_state)))
    notes = cli.json("run", "c.yaml", "--no-plots")["notes"]
    written = {path.stem for path in Path("outputs/c").glob("*.csv")}
    assert written - {"intervals", "returns", "envelopes"} == files
    assert any("by_state" in note for note in notes) != bool(by_state)


def test_storm_names_only_the_states_that_are_asked_for(low_limit, monkeypatch):
    pytest.importorskip("stormpy")
    low_limit()
    Path("m.nm").write_text(WALK)
    counts, export = [], storm.Program.export_first
    monkeypatch.setattr(storm.Program, "export_first", lambda *a: counts.append(a[2]) or export(*a))
    model = {"kind": "prism", "path": "m.nm", "until": "x=40"}
    asking.run(load({"model": model, "gamma": 1}), tables=True)
    assert 0 < max(counts) < 20
    named, later = (
        model_checker.load(Path("m.nm"), {}, None, "x=40", None, at_once).mdp
        for at_once in (True, False)
    )
    assert [later.states[at] for at in range(len(later.states))] == list(named.states)
    assert np.array_equal(later.next_state, named.next_state)


def lingering(leave, enter=1.0):
    """With the chance `enter`, a run stays until it leaves."""
    rows = [[0, 0, 1, enter, 1], [0, 0, 2, 1 - enter, 0], [1, 0, 1, 1 - leave, 0]]
    rows += [[1, 0, 2, leave, 1]]
    return {"model": {"kind": "table", "rows": rows, "terminal": [2]}, "gamma": 1}


def test_runs_that_would_outlast_the_limit_are_not_begun(monkeypatch):
    assert returnci.run(lingering(1e-8, enter=1e-9)).simulation.trajectories == 1000
    monkeypatch.setattr(sampling, "sample", None)
    found = returnci.run(lingering(1e-6))
    assert found.simulation.trajectories == 0
    assert any(note.startswith("Not simulated: a run takes more") for note in found.notes)


def test_runs_that_finish_early_are_simulated_once(monkeypatch):
    calls, sample = [], sampling.sample
    monkeypatch.setattr(limits, "SIMULATED_STEPS", 10_000)
    monkeypatch.setattr(sampling, "sample", lambda *a: calls.append(a) or sample(*a))
    assert returnci.run({**lingering(0.5), "horizon": 100}).simulation.trajectories == 1000
    assert len(calls) == 1


def test_the_causes_of_runs_that_finish_add_up_to_their_gap(low_limit):
    causes = asking.run(load(corridor(size=5, objective="minimize")), tables=True).details.causes
    # The length is 5 and a negative binomial count, whose top 5% have the mean 18.056.
    assert causes.bad_mean == pytest.approx(18.056, abs=0.4)
    assert sum(effect for _, effect in causes.states) == pytest.approx(causes.bad_mean - 10)
    stays = [move for move in causes.moves if move.state == move.next_state]
    assert [move.times_usual for move in stays] == pytest.approx([1] * 5, abs=1e-3)


def test_a_scan_draws_each_outcome_as_often_as_its_chance(monkeypatch):
    monkeypatch.setattr(processes, "_STATES_A_RUN", 0)
    monkeypatch.setattr(processes, "draws_of", None)
    chances = [0.1, 0.6, 0.3, 0.25, 0.75]
    mdp = returnci.MDP.from_outcomes([0, 0, 0, 1, 1], None, [1] * 5, chances, [0, 1, 2, 0, 3])
    returns = returnci.simulate(mdp, "uniform", 1, horizon=2, trajectories=100_000).returns
    shares = np.bincount(returns.astype(int)) / len(returns)
    assert shares == pytest.approx(np.outer(chances[3:], chances[:3]).ravel(), abs=0.006)


@pytest.mark.parametrize("exact", [True, False])
def test_longest_paths_by_layers_are_those_of_bellman_and_ford(exact):
    rng, width, depth = np.random.default_rng(0), 300, 10
    size = width * depth
    layer = np.repeat(np.arange(size) // width, 2)
    target = np.minimum((layer + rng.integers(1, 3, 2 * size)) * width, size - width)
    target += rng.integers(0, width, 2 * size)
    finished = np.arange(size) >= size - width
    gain = (rng.integers(-5, 5, 2 * size) if exact else rng.normal(size=2 * size)) * 1.0
    gain[np.repeat(finished, 2)] = 0
    edges = segments.as_matrix(np.ones(2 * size), target, np.arange(0, 2 * size + 1, 2), size)
    found = graph._by_layers(edges, gain, finished, exact)
    assert np.array_equal(found, graph._bellman_ford(edges, gain, finished, exact))
    edges.indices[width * 5] = 0
    assert graph._by_layers(edges, gain, finished, exact) is None


def test_chernoffs_end_is_the_same_when_the_outer_tilts_wait(monkeypatch):
    mdp = returnci.MDP.from_outcomes([0] * 3, None, [0] * 3, [0.6, 0.399, 0.001], [0, 1, 9])
    monkeypatch.setattr(inversion, "_DEAR", 0)
    monkeypatch.setattr("returnci.law.recursion._PLAIN_COST", 1)
    asked = [(name, steps) for name in ("chernoff", "sharp") for steps in (3, 3000)]

    def ends():
        found = (returnci.interval(mdp, "uniform", 0.999, horizon=h, method=m) for m, h in asked)
        return [(each.low, each.high) for each in found]

    waiting = ends()
    monkeypatch.setattr(inversion, "_INNER", np.append(inversion._INNER, inversion._OUTER))
    monkeypatch.setattr(inversion, "_OUTER", np.zeros(0))
    assert np.array(waiting) == pytest.approx(np.array(ends()), rel=1e-9)


def test_the_cvar_of_a_large_model_loses_nothing_with_chernoff(low_limit, monkeypatch):
    monkeypatch.setattr("returnci.pipeline.report._UNASKED_COST", 0)
    low_limit()
    spared, asked = (
        asking.run(load(corridor(objective="minimize", methods=names)), tables=True).details.worst
        for names in (None, ["chernoff", "sharp"])
    )
    assert asked.cvar.low <= spared.cvar.low <= spared.cvar.high <= asked.cvar.high


def test_a_search_by_step_holds_the_chains_of_one_policy_at_a_time(monkeypatch):
    rng, size = np.random.default_rng(0), 20
    state, action = np.repeat(np.arange(size), 4), np.tile([0, 0, 1, 1], size)
    chance, after = np.tile([0.5, 0.5, 0.95, 0.05], size), rng.integers(size, size=4 * size)
    reward = np.tile([7, 13, 18, -110], size) + rng.integers(-3, 4, 4 * size)
    mdp = returnci.MDP.from_outcomes(state, action, after, chance, reward)
    scored, held, score = [], [], grading.score

    def watched(subject, *others):
        held.append(sum(each() is not None for each in scored))
        scored.append(weakref.ref(subject))
        return score(subject, *others)

    monkeypatch.setattr(limits, "LISTED_STATES", 10)
    monkeypatch.setattr(grading, "score", watched)
    gc.disable()  # The command all but does so.
    try:
        returnci.optimize(mdp, 1, horizon=6, memory="step")
    finally:
        gc.enable()
    assert len(held) > 2 and not any(held)
