"""Columns of cells from one sheet of a workbook, from Excel or LibreOffice."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree import ElementTree

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, listing, quote, suggestion
from returnci.formats import files
from returnci.formats.cells import Cells
from returnci.formats.source import TITLE_LINES, Sheet, Source, spelled, typed
from returnci.numerics.segments import Ints

Grid = list[list[Any]]
# In an .xlsx sheet, a formula that failed, and one that no spreadsheet has yet worked out.
_FAILED = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]* t="e"')
_UNWORKED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"(?: s="\d+"| t="n")*><f>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


def sheets(source: Source, data: bytes, key: tuple[str, ...]) -> Iterator[Sheet]:
    """Each of the first rows of the chosen sheet as the header."""
    import python_calamine

    try:
        _check_size(source, data)
        book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
        name = _chosen(source, book.sheet_names, key)
        grid: Grid = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        _show_failures(grid, data, name)
    except InputError:
        raise
    except (python_calamine.CalamineError, zlib.error, *files.DAMAGED) as error:
        raise InputError(
            f"{source}: the workbook cannot be read ({quote(str(error))}). Save it again as .xlsx, "
            "with no password."
        ) from None
    notes: tuple[str, ...] = ()
    hint, others = "", [each for each in book.sheet_names if each != name]
    if others and source.sheet is None:
        notes = (f"Only the first sheet of {source.name}, {quote(name)}, was read.",)
        remedy = "set `model.sheet`" if key == ("model", "path") else "move it to the front"
        hint = f" This is the sheet {quote(name)}. If the table is in {listing(others)}, {remedy}."
    for at, row in enumerate(grid[:TITLE_LINES] or [[]]):
        body = partial(_body, grid, at + 1, len(row))
        yield Sheet(list(map(spelled, row)), at + 1, body, notes=notes, counting="row", hint=hint)


def _check_size(source: Source, data: bytes) -> None:
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            left = limits.CSV_BYTES
            for member in archive.infolist():
                with archive.open(member) as stream:
                    left -= files.unpacked_size(stream, left)
                if left < 0:
                    raise files.too_large(source, limits.CSV_BYTES)


def _chosen(source: Source, names: list[str], key: tuple[str, ...]) -> str:
    if not names:
        raise InputError(f"{source} has no sheets. Save it again.")
    if source.sheet is None:
        return names[0]
    for name in names:
        if name.strip().casefold() == source.sheet.casefold():
            return name
    problem = f"{source} has no sheet {quote(source.sheet)}. {suggestion(source.sheet, names)}"
    raise InputError(problem, *((key[0], "sheet") if key else ()))


def _show_failures(grid: Grid, data: bytes, name: str) -> None:
    """calamine reads a failed formula as an empty cell, which could pass for 0 or for no row."""
    xml = _sheet_xml(data, name)
    for pattern, shown in ((_FAILED, "#ERROR"), (_UNWORKED, "=(a formula with no saved value)")):
        for letters, digits in pattern.findall(xml):
            row, column = int(digits), 0
            for letter in letters:
                column = 26 * column + letter - ord("A") + 1
            grid += [[] for _ in range(row - len(grid))]
            grid[row - 1] += [""] * (column - len(grid[row - 1]))
            grid[row - 1][column - 1] = shown
    width = max(map(len, grid), default=0)
    for cells in grid:
        cells.extend([""] * (width - len(cells)))


def _sheet_xml(data: bytes, name: str) -> bytes:
    """Empty unless the workbook is an .xlsx file."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return b""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return b""
        listed = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        keys = {each.get("name"): each.attrib for each in listed}[name]
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        target = "".join(targets[value] for key, value in keys.items() if key.endswith("}id"))
        return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")


def _body(grid: Grid, start: int, width: int) -> tuple[list[Cells], Ints]:
    filled = [at for at in range(start, len(grid)) if any(cell != "" for cell in grid[at])]
    columns = [typed([grid[row][at] for row in filled]) for at in range(width)]
    return columns, np.array(filled, dtype=np.intp) + 1
