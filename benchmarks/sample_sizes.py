"""Plot each method's width against the size of the log, on the reference chain."""

import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import returnci
from benchmarks import logs
from returnci.output.figures import style

SAMPLES = (100, 300, 1_000, 3_000, 10_000, 30_000, 100_000)
SETTING = {"gamma": 0.99, "horizon": 100, "start": 0}
TARGET = Path("outputs", "sample_sizes.png")


def intervals(path: Path, samples: int):
    """Order statistics need whole episodes, so they get as many steps in that form."""
    found = returnci.run({"model": logs.reference_log(path, samples), **SETTING}).intervals
    if samples >= 1_000:
        model = logs.reference_log(path, samples, episodic=True)
        found |= returnci.run({"model": model, "methods": "order_statistics", **SETTING}).intervals
    return found


def main() -> None:
    exact = returnci.run({"model": logs.reference_model(), **SETTING}).best
    with tempfile.TemporaryDirectory() as folder:
        found = {samples: intervals(Path(folder, "log.csv"), samples) for samples in SAMPLES}
    with style.styled():
        figure = Figure(figsize=(7, 4.6), layout="constrained")
        axes = figure.add_subplot(xscale="log", yscale="log")
        for name, last in found[SAMPLES[-1]].items():
            points = {n: each[name] for n, each in found.items() if name in each}
            widths = [2 * e.radius if e.radius else e.high - e.low for e in points.values()]
            label = f"{name}, twice the radius" if last.radius else name
            axes.plot(list(points), widths, ".-", label=label)
        axes.axhline(exact.high - exact.low, color="black", linewidth=1, label="exact")
        possible = 9 * (1 - 0.99**100) / 0.01
        axes.axhline(possible, color=style.GREY, linestyle="dotted", label="possible range")
        axes.set(xlabel="samples a state", ylabel="width of the 95% interval")
        axes.set_title("Seven listed states, fixed rewards, unknown support")
        axes.legend()
        TARGET.parent.mkdir(exist_ok=True)
        figure.savefig(TARGET)
    print(f"Wrote {TARGET}")


if __name__ == "__main__":
    main()
