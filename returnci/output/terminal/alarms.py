"""What `monitor` prints and writes."""

from pathlib import Path

import numpy as np

from returnci.core.results import Alarm, document
from returnci.output import text
from returnci.output.files import folder
from returnci.output.files.export import write_csv
from returnci.output.terminal.summary import Page, described


def headline(result: Alarm) -> str:
    if result.alarm:
        return f"Alarm at step {result.step:,} of {result.steps:,}: {result.reason}."
    return f"No alarm: the run stayed in the model's band through step {result.steps:,}."


def show(result: Alarm, target: Path) -> None:
    page = Page()
    page.headline(headline(result), result.notes)
    page.line()
    promise = f"a run of this model ever raises one with probability at most {result.delta:g}"
    page.facts({"Model": described(result.setting), "Alarms": promise})
    page.notes(result.notes)
    page.line(f"Wrote {target}")


def write(result: Alarm, name: str, target: Path, plots: bool) -> None:
    track = result.track
    with folder.replacing(target) as into:
        (into / "monitor.json").write_text(text.as_json(document(result)), encoding="utf-8")
        columns = {name: getattr(track, name).tolist() for name in ("deviation", "low", "high")}
        write_csv(into / "band.csv", {"step": range(1, len(track.low) + 1), **columns})
        if plots:
            _draw(result, name, into / "band.png")


def _draw(result: Alarm, name: str, path: Path) -> None:
    from matplotlib.figure import Figure  # matplotlib is slow to import.

    from returnci.output.figures import style

    track = result.track
    steps = np.arange(len(track.deviation) + 1)
    with style.styled():
        figure = Figure(figsize=(7, 4.4))
        axes = figure.add_axes((0.12, 0.25, 0.85, 0.65))
        label = f"band: {text.confidence(result.delta)} at all steps at once"
        for edge in (track.low, track.high):
            if np.isfinite(edge).all():
                axes.plot(steps[1:], edge, color=style.GREY, label=label)
                axes.fill_between(steps[1:], 0, edge, color=style.PALE, alpha=0.4, linewidth=0)
                label = ""
        axes.plot(steps, np.append(0, track.deviation), color=style.BLUE, label="the run")
        if result.step is not None:
            why = "left the band" if result.step < len(steps) else "ruled out by the model"
            axes.axvline(result.step, color=style.RED, label=f"step {result.step:,}: {why}")
        verdict = "alarm" if result.alarm else "no alarm"
        axes.set_title(text.printable(f"{text.cut(name, 60)}: {verdict}"), parse_math=False)
        axes.set(xlabel="step $t$", ylabel=r"$R_t - (V(S_0) - \gamma^t\,V(S_t))$", xlim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        style.legend_below(axes, 3)
        figure.savefig(path)
