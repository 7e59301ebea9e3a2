"""The summary of `optimize`."""

from pathlib import Path

from returnci.core.optimum_results import Optimized
from returnci.output import optimum_sections
from returnci.output.terminal.summary import Page


def show(result: Optimized, target: Path) -> None:
    page, notes = Page(), optimum_sections.notes(result)
    page.headline(optimum_sections.answer(result), notes)
    page.line()
    if (found := result._comparison) is not None:
        page.table(optimum_sections.policies(result, found))
        if found.departures:
            words, rows = optimum_sections.departures(found)
            page.prose(words)
            page.table(rows)
    count = len(result.policy.columns()["state"])
    page.facts(optimum_sections.terms(result))
    page.line()
    page.notes(notes)
    page.line(f"Wrote {target}. Its policy.csv has {count:,} row{'' if count == 1 else 's'}.")
