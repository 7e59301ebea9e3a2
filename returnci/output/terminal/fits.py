"""The summary of `fit`."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from returnci.core.fit_results import FitReport, Score, baseline_title, grouped
from returnci.core.results import Range
from returnci.output import text
from returnci.output.terminal.audits import percent
from returnci.output.terminal.summary import Page


def _row(name: str, seeds: Sequence[Score], delta: float) -> list[str]:
    regrets = [100 * score.regret for score in seeds if score.regret is not None]
    errors = [score.value_error for score in seeds if score.value_error is not None]
    coverage = Range(median(s.coverage.low for s in seeds), median(s.coverage.high for s in seeds))
    return [
        name,
        str(seeds[0].rank or "-"),
        f"{median(regrets):.2f}" if regrets else "-",
        f"{max(regrets):.2f}" if len(regrets) > 1 else "-",
        text.number(median(errors), digits=3) if errors else "-",
        text.number(median(s.model_interval.high - s.model_interval.low for s in seeds), digits=4),
        "{} to {}".format(*percent(coverage, delta)),
    ]


def show(report: FitReport, target: Path) -> None:
    page, setting, groups = Page(), report.setting, grouped(report.fits)
    held = sum(score.verdict == "holds" for score in report.fits)
    where = "the approximate environment" if report.about == "approximation" else "the environment"
    page.headline(
        f"The model's own {text.confidence(setting.delta)} interval is shown to hold in {where} "
        f"for {held:,} of the {len(report.fits):,} fitted models.",
        report.notes,
    )
    page.line()
    header = ["loss", "rank", "regret %", "worst %", "value error", "width", "true coverage %"]
    rows = [_row(group[0].loss, group, setting.delta) for group in groups]
    page.table([header, *rows, _row(baseline_title(report), report.baseline, setting.delta)])
    page.facts(
        {
            "Model": f"{setting.model}; {setting.start}; gamma {setting.gamma:.15g}",
            "Fitted to": report.source,
            "Intervals": f"for the {text.policy(setting)}, {text.span(setting.horizon)}",
            "Seeds": f"medians of {len(groups[0])}" if len(groups[0]) > 1 else "",
            "Assumes": " ".join(report.assumptions),
        }
    )
    page.line()
    page.notes(report.notes)
    page.line(
        f"Wrote {target}. To run or audit a model, use its config there: {report.fits[0].config}"
    )
