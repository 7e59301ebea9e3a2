"""Models with random rewards, and an oracle for them that convolves on a fine grid."""

from dataclasses import dataclass

import numpy as np
from scipy import signal, stats

CELLS = 1 << 14


def reward(rng):
    """Its text, and its shift, scale and law as scipy has it."""
    a, b, size = np.round(np.exp(rng.uniform(-1, 2, 3)), 2).tolist()
    sd, shape = round(rng.uniform(0.1, 1.8), 2), round(rng.uniform(0.9, 4), 2)
    text, law = [
        (f"normal({a}, {b})", stats.norm(a, b)),
        (f"uniform({-a}, {b})", stats.uniform(-a, a + b)),
        (f"poisson({a})", stats.poisson(a)),
        (f"exponential(rate={a})", stats.expon(scale=1 / a)),
        (f"gamma(shape={a}, scale={b})", stats.gamma(a, scale=b)),
        (f"beta({a}, {b})", stats.beta(a, b)),
        (f"lognormal(meanlog=0.5, sdlog={sd})", stats.lognorm(sd, scale=np.exp(0.5))),
        (f"lomax(shape={shape}, scale={b})", stats.lomax(shape, scale=b)),
        ("0", None),
        ("0", None),
    ][rng.integers(10)]
    shift = round(rng.normal(0, 3), 1) * (rng.random() < 0.5)
    return text, shift, size * rng.choice([-1, 1, 1]), law


@dataclass
class Drawn:
    rows: list  # state, next state or None for the end, probability, and a `reward`
    gamma: float
    horizon: float
    unit: float
    steps: int  # after which nothing that the oracle can see is left

    def config(self):
        def paid(text, shift, scale, _):
            return f"{self.unit} * ({shift} + {scale} * {text})"

        rows = [[s, "end" if to is None else to, p, paid(*r)] for s, to, p, r in self.rows]
        ends = ["end"] * any(to is None for _, to, _, _ in self.rows)
        found = {"model": {"kind": "table", "rows": rows, "terminal": ends}, "gamma": self.gamma}
        return found | ({"horizon": self.horizon} if self.horizon < np.inf else {}) | {"start": 0}


def drawn(seed):
    rng = np.random.default_rng(seed)
    size, kind = rng.integers(1, 4), seed % 4
    gamma, horizon, steps = [(1, 6, 6), (0.8, 5, 5), (0.5, np.inf, 24), (1, np.inf, 24)][kind]
    rows = []
    for state in range(size):
        going = 0.5 if kind == 3 else 1.0
        for chance in rng.dirichlet([1, 1]):
            rows.append((state, int(rng.integers(size)), float(going * chance), reward(rng)))
        rows += [(state, None, 1 - going, reward(rng))] * (kind == 3)
    rows[0] = (*rows[0][:3], ("gamma(shape=2, scale=1)", 0.0, 1.0, stats.gamma(2)))
    return Drawn(rows, gamma, horizon, 10.0 ** int(rng.integers(-4, 5)), steps)


def mean(model):
    """Infinite, or NaN, if a reward that can be paid has an infinite mean."""
    here, total = np.eye(4)[0], 0.0
    for t in range(int(min(model.horizon, 80))):
        after = np.zeros(4)
        for state, to, chance, (_, shift, scale, law) in model.rows:
            if flow := float(here[state] * chance):
                total += model.gamma**t * flow * (shift + scale * float(law.mean() if law else 0))
                after[3 if to is None else to] += flow
        here = after
    return model.unit * total


def masses(model, reach):
    """The law on points from -reach to reach, at which it piles up what lies beyond.

    Each reward goes to the nearest point, so a run is off by at most half a step for each.
    """
    step, half = 2 * reach / model.unit / CELLS, CELLS // 2
    edges = (np.arange(-CELLS, CELLS) + 0.5) * step
    here = np.zeros((4, CELLS + 1))
    here[0, half], kernels = 1, {}
    for t in range(model.steps):
        after, discount = np.zeros_like(here), model.gamma**t
        after[3] = here[3]
        for at, (state, to, chance, (_, shift, scale, law)) in enumerate(model.rows):
            if (at, discount) not in kernels:
                y = (edges / discount - shift) / scale
                below = edges / discount >= shift
                below = below if law is None else law.cdf(y) if scale > 0 else law.sf(y)
                kernels[at, discount] = np.diff(below.astype(float), prepend=0, append=1)
            moved = signal.fftconvolve(here[state], kernels[at, discount])
            kept = moved[CELLS : 2 * CELLS + 1].copy()
            kept[[0, -1]] += moved[:CELLS].sum(), moved[2 * CELLS + 1 :].sum()
            after[3 if to is None else to] += chance * kept
        here = after
    return np.linspace(-reach, reach, CELLS + 1), np.maximum(here.sum(axis=0), 0)
