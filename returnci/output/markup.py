"""Summaries as HTML. Importing this file lets the results show themselves in a notebook."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

from returnci.core import display
from returnci.output import text
from returnci.output.writer import Rows, Writer, figures_of


def tag(name: str, words: str, kind: str = "") -> str:
    """The words, escaped. Nothing, if there are none."""
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{html.escape(text.printable(words))}</{name}>" if words else ""


class Html(Writer):
    markup = ""
    _title = ""  # It is shown once something stands under it.

    def add(self, inside: str, around: str = "{}") -> None:
        if inside:
            self.markup += f"{self._title}{around.format(inside)}\n"
            self._title = ""

    def section(self, title: str = "") -> None:
        self._title = tag("h2" if self.whole else "h4", title)

    def prose(self, words: str, kind: str = "") -> None:
        if kind and not self.whole:  # A notebook has no style of ours.
            self.add(tag("strong", words), "<p>{}</p>")
        else:
            self.add(tag("p", words, kind))

    def items(self, sentences: Sequence[str]) -> None:
        self.add("".join(tag("li", words) for words in sentences), "<ul>{}</ul>")

    def facts(self, named: Mapping[str, str]) -> None:
        listed = (tag("dt", name) + tag("dd", fact) for name, fact in named.items() if fact)
        self.add("".join(listed), "<dl>{}</dl>")

    def table(self, rows: Rows) -> None:
        lines = (
            f"<tr>{''.join(tag('td' if index else 'th', cell or ' ') for cell in row)}</tr>"
            for index, row in enumerate(text.filled(rows))
        )
        self.add("".join(lines), '<div class="wide"><table>{}</table></div>')


@display.html_of.register
def _summary(result: object) -> str:
    (out := Html()).summarise(result)
    return out.markup


@display.figure_of.register
def _figure(result: object) -> Any:
    from returnci.output.figures import style  # matplotlib is slow to import.

    return style.first(figures_of(result))
