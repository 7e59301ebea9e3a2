"""How often files of independent runs have their guarantee withheld, or are misread.

Each file goes through the reader and `certify`. The tests of independence may together trip once
in 1,000 files, so more than 6 in 2,000 is a failure. So is any such file once it is sorted.

    python -m benchmarks.withheld
"""

import csv
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from returnci.config.certifying import certify
from returnci.config.loading import load
from returnci.core.errors import InputError
from returnci.pipeline.certify import Gate

FILES, MOST = 2_000, 6
LAWS = (
    lambda rng, size: rng.normal(200, 30, size).round(2),
    lambda rng, size: np.full(size, 500),
    lambda rng, size: 1 * (rng.random(size) < rng.choice([0.02, 0.1, 0.5, 0.95])),
    lambda rng, size: rng.integers(-3, 4, size),
    lambda rng, size: (rng.pareto(0.8, size) + 1).round(rng.integers(3)),
    lambda rng, size: np.minimum(rng.geometric(0.002, size), 500),
)
# The header, and the cells before a run's return.
LAYOUTS = (
    (("return",), lambda run: ()),
    (("episode", "return"), lambda run: (run,)),
    (("episode", "seed", "return"), lambda run: (run, 1000 + run)),
    (("worker", "episode", "return"), lambda run: (run % 4, run // 4)),
    (("l", "t", "r"), lambda run: (100, run / 8)),
)


def outcome(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    try:
        found = certify(load(path), Gate(0, None))
    except InputError:
        return "refused"
    if found.withheld:
        return "withheld"
    return "read" if found.runs == len(rows) else "lost a row"


def main():
    rng, as_run, by_return = np.random.default_rng(0), Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.csv")
        for trial in range(FILES):
            size = int(np.exp(rng.uniform(np.log(20), np.log(1000))))
            header, labels = LAYOUTS[trial % len(LAYOUTS)]
            returns = LAWS[trial % len(LAWS)](rng, size).tolist()
            rows = [(*labels(run), each) for run, each in enumerate(returns)]
            as_run[outcome(path, header, rows)] += 1
            rows.sort(key=lambda row: row[-1], reverse=bool(rng.integers(2)))
            by_return[outcome(path, header, rows)] += 1
    print(f"In the order of the runs: {dict(as_run)}\nSorted by return: {dict(by_return)}")
    fine = as_run["read"] + min(as_run["withheld"], MOST) == by_return["read"] == FILES
    return 0 if fine else 1


if __name__ == "__main__":
    sys.exit(main())
