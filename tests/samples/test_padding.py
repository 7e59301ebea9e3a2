"""Rows that may be padding or runs of one step are never guessed at."""

import pytest
from logs import write

import returnci

RUN, PAD = [("a", -1, "a", False), ("a", -1, "dead", True)], ("dead", 0, "dead", True)


def floor(folder, header, rows):
    path = write(folder / "log.csv", (*header, "state", "reward", "next_state", "terminated"), rows)
    model = {"kind": "log", "path": str(path), "reward_range": [-1, 0]}
    keys = {"gamma": 1, "horizon": 9, "side": "lower", "methods": "order_statistics"}
    return returnci.run({"model": model, **keys}).best.low


def test_irregular_padding_is_refused_until_episodes_tell(tmp_path):
    runs = [RUN + [PAD] * (0 if i % 2 else 30 + i) for i in range(40)]
    with pytest.raises(returnci.InputError, match=r"padding or runs of one step.*`episode`"):
        floor(tmp_path, (), [row for run in runs for row in run])
    numbered = [(i, *row) for i, run in enumerate(runs) for row in run]
    assert floor(tmp_path, ("episode",), numbered) == -2
