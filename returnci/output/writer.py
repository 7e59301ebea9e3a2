"""Each result has one summary, which is written to a terminal, a page or a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from returnci.core import findings
from returnci.output import text

Rows = Sequence[Sequence[str]]  # a table, whose first row is the header
# For each result, the function that writes its summary, and the one that gives its figures.
# They are imported late, so that a command loads neither matplotlib nor the other commands.
_SHOWN_BY = {
    "Report": ("sections.of_run", "run_figures.of_run"),
    "Interval": ("sections.of_interval", ""),
    "Overview": ("sections.of_distribution", "return_figures.of_distribution"),
    "Certificate": ("certificate_sections.of_certificate", ""),
    "Compared": ("compared_sections.of_comparison", "compared_figures.of_comparison"),
    "Optimized": ("optimum_sections.of_optimum", "command_figures.of_optimum"),
    "FitReport": ("check_sections.of_fit", "command_figures.of_fit"),
    "Audit": ("check_sections.of_audit", ""),
    "Alarm": ("check_sections.of_alarm", "run_figures.of_alarm"),
    "RadiusTable": ("check_sections.of_radii", ""),
}


def _call(path: str, *arguments: Any) -> Any:
    module, _, function = f"returnci.output.{path}".rpartition(".")
    return getattr(import_module(module), function)(*arguments)


def figures_of(result: object, *name: str) -> Any:
    """A result that does not hold its config needs the config's name."""
    return _call(f"figures.{_SHOWN_BY[type(result).__name__][1]}", result, *name)


class Writer(ABC):
    """It takes plain words, and leaves out whatever is empty."""

    whole = False  # whether this is the page, which has room for figures and explanations
    contents = ""  # a sentence on the folder that was written

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def summarise(self, result: object) -> None:
        _call(_SHOWN_BY[type(result).__name__][0], result, self)

    def headline(self, words: str, notes: Iterable[str], corrected: str = "") -> None:
        """The answer, and directly under it those of the notes that are findings."""
        self.prose(words, "answer")
        for note in findings.among(notes):
            self.prose(text.labelled(note), "warning")
        self.prose(corrected and f"Corrected: {corrected}")
        self.section()

    @abstractmethod
    def section(self, title: str = "") -> None: ...

    @abstractmethod
    def prose(self, words: str, kind: str = "") -> None: ...

    @abstractmethod
    def items(self, sentences: Sequence[str]) -> None: ...

    @abstractmethod
    def facts(self, named: Mapping[str, str]) -> None: ...

    @abstractmethod
    def table(self, rows: Rows) -> None: ...

    def remarks(self, notes: Iterable[str], most: int | None = None) -> None:
        """The notes that are not findings. A terminal shows only the `most` important."""
        self.items(findings.remarks(notes))

    # Only the page has these two.
    def figure(self, name: str, caption: str) -> None:  # noqa: B027
        """The figure of this name, if it was drawn."""

    def assumptions(self, sentences: Sequence[str]) -> None:  # noqa: B027
        """All of them, in place of the fact `Assumes`."""
