"""Logs with stated counts, and the product's view of them, for the tests of payments on data."""

from dataclasses import replace

import numpy as np
from logs import write

from returnci.core.results import Range
from returnci.samples.confidence_sets import Boxes, StartSet, UncertainChain, data_ledger
from returnci.samples.inference import confidence_sets
from returnci.samples.log import Knowledge, Log


def log_model(folder, header, counts, support=None, **keys):
    """The `model` of a config whose log has each row of `counts` so many times."""
    rows = [row for row, count in counts.items() for _ in range(count)]
    model = {"kind": "log", "path": str(write(folder / "log.csv", header.split(), rows)), **keys}
    if support:
        model["support"] = str(write(folder / "pairs.csv", ("state", "next_state"), support))
    return model


def sets_of(case, rewards="fixed", reward_range=None):
    """The confidence sets of a log whose counts are the case's weights. States are 0, 1, ..."""
    rows = [row for row in case.rows for _ in range(row[3])]
    state, _, after, _, reward = zip(*rows, strict=True)
    ended = np.array([each == "end" for each in after])
    span = Range(*map(float, reward_range or (min(reward), max(reward))))
    log = Log(
        states=list(case.policy),
        actions=[],
        state=np.array(state),
        action=None,
        reward=np.array(reward, dtype=float),
        next_state=np.array([0 if each == "end" else each for each in after]),
        terminated=ended if ended.any() else None,
        truncated=None,
        episode=None,
        known=Knowledge(span, rewards, listed=True),
    )
    sets = confidence_sets(log, 0.01, by_action=False)
    return sets.under(sets.weight)


def exact_chain(case):
    """Sets that hold the case's law alone, so that no doubt about the law hides a missing term."""
    sets = sets_of(case)
    chance = sets.count / np.repeat(sets.samples, np.diff(sets.boxes.first))
    sets = replace(sets, boxes=Boxes(sets.boxes.first, chance, chance))
    start = StartSet.given(np.array(list(case.start)), np.array(list(case.start.values())))
    return UncertainChain(
        sets, start, case.gamma, case.horizon, (), data_ledger(0.1, start_given=True), rebuilt=None
    )
