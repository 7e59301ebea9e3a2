"""HTML from plain words and rows. Each function escapes what it is given, and returns markup."""

import base64
import html
from collections.abc import Iterable, Mapping, Sequence

from returnci.output import text


def tag(name: str, words: str, kind: str = "") -> str:
    """Nothing, if there are no words."""
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{html.escape(text.printable(words))}</{name}>" if words else ""


def items(sentences: Iterable[str]) -> str:
    listed = "".join(tag("li", words) for words in sentences)
    return f"<ul>{listed}</ul>" if listed else ""


def facts(named: Mapping[str, str]) -> str:
    listed = "".join(tag("dt", name) + tag("dd", fact) for name, fact in named.items() if fact)
    return f"<dl>{listed}</dl>" if listed else ""


def table(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    if len(rows) < 2:
        return ""
    header, *body = text.filled(rows)
    lines = [_row("th", header), *(_row("td", row) for row in body)]
    return f'<div class="wide"><table>{"".join(lines)}</table></div>'


def fact_table(named: Mapping[str, str]) -> str:
    """Facts for a notebook, which has no style of ours."""
    left = ' style="text-align:left"'
    rows = (
        f"<tr><th{left}>{tag('span', name)}</th><td{left}>{tag('span', fact)}</td></tr>"
        for name, fact in named.items()
        if fact
    )
    return f"<table>{''.join(rows)}</table>"


def _row(name: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(tag(name, cell or ' ') for cell in cells)}</tr>"


def figure(png: bytes, caption: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = f'<img src="{source}" alt="{html.escape(caption)}">'
    return f"<figure>{image}{tag('figcaption', caption)}</figure>"


def section(title: str, *parts: str) -> str:
    """The parts are markup already. Nothing, if they are all empty."""
    return "\n".join([tag("h2", title), *filter(None, parts)]) if any(parts) else ""
