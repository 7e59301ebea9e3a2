"""Summaries for the terminal. Nothing is read as markup, and no number is cut to fit."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import typer
from rich.cells import cell_len

from returnci.core import findings
from returnci.output import text
from returnci.output.writer import Rows, Writer

_LABEL = 13  # Looks only: the width of a fact's name.


def show(result: object, folder: Path | None = None) -> None:
    """Print a result, with the folder that was written for it, if any."""
    (out := Terminal(folder)).summarise(result)
    if folder:
        out.line(f"Wrote {folder}{out.contents and '. '}{out.contents}")


class Terminal(Writer):
    _gap = False  # whether an empty line goes before the next

    def line(self, words: str, bold: bool = False) -> None:
        typer.secho("\n" * self._gap + text.printable(words), sys.stdout, bold=bold or None)
        self._gap = False

    def section(self, title: str = "") -> None:
        self._gap = True

    def prose(self, words: str, kind: str = "", label: str = "") -> None:
        """Wrapped on a terminal; on one line when piped, where it may be searched."""
        shown = label + words
        if sys.stdout.isatty():
            width = min(100, max(40, shutil.get_terminal_size().columns))
            whole: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
            shown = textwrap.fill(shown, width, subsequent_indent=" " * len(label), **whole)
        if words:
            self.line(shown, bold=bool(kind))

    def items(self, sentences: Sequence[str]) -> None:
        for words in sentences:
            self.line(f"  {words}")
        self._gap |= bool(sentences)

    def facts(self, named: Mapping[str, str]) -> None:
        for name, fact in named.items():
            for index, words in enumerate(fact.splitlines()):
                self.prose(words, label=("" if index else f"{name}:").ljust(_LABEL))

    def table(self, rows: Rows) -> None:
        shown = [[text.printable(cell) for cell in row] for row in text.filled(rows)]
        widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
        for index, row in enumerate(shown):
            gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
            padded = [row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]
            self.line("  " + "   ".join(padded), bold=index == 0)
        self._gap |= bool(shown)

    def remarks(self, notes: Iterable[str], most: int | None = None) -> None:
        others = findings.remarks(notes)
        for note in others[:most]:
            self.prose(note, label="Note: ")
        if most and len(others) > most:
            self.line(f"report.json has {len(others) - most} more.")
