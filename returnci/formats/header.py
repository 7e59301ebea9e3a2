"""Which row of a table is its header, and which of its columns plays each part."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import tee

from returnci.core.errors import InputError, listing, quote, suggestion
from returnci.formats import csv_file, files, frames, workbook
from returnci.formats.asides import is_unit
from returnci.formats.source import CHOOSE_SHEET, Frame, Sheet, Source
from returnci.model.labels import plain

# Other `plain` names of parts. The first are in the tables that some solvers of MDPs exchange.
ALIASES = {
    **{"idstatefrom": "state", "idaction": "action", "idstateto": "next_state"},
    **{"prob": "probability", "done": "terminated"},
}
# How alike a misspelling must be. A column less alike gets only a note.
_ALIKE = 0.75
_BRACKETED = re.compile(r"(.+?)[(\[](.*)[)\]]\s*", re.DOTALL)


def sheets_of(source: Source) -> Iterator[Sheet]:
    """Each row that may be the header. A file's first bytes tell its format, whatever its name."""
    path = source.path
    data = b"" if isinstance(path, Frame) else files.read_bytes(path, *source.key)
    if (found := files.format_of(data)) == files.WORKBOOK:
        return workbook.sheets(source, data)
    if source.sheet is not None:
        problem = f"{source} is not a workbook, so it has no sheets. Remove `sheet`."
        raise InputError(problem, *source.beside("sheet"))
    if isinstance(path, Frame):
        return frames.sheets(path)
    if found == files.PARQUET:
        return frames.sheets(frames.from_parquet(path, data))
    if found is None:
        whole = files.whole_lines(data) if source.growing else data
        encoding, notes = files.encoding_of(path, whole)
        if data[len(whole) :].strip():
            notes += (f"The last line of {path.name} has no end yet, and was left unread.",)
        return csv_file.sheets(source, whole, encoding, notes)
    arrays = ", or read a model's arrays with `kind: arrays`" if found == files.NPZ else ""
    raise InputError(
        f"{path} is {found}, which returnci does not read as a table. Save the table as CSV "
        f"(perhaps with gzip), as a workbook or as Parquet{arrays}.",
        *source.key,
    )


def header_names(source: Source, sheet: Sheet) -> set[str]:
    """The `plain` names in a row, and those of the parts that it or the user gives a column."""
    cells = without(sheet.header, *source.ignore).values()
    return {plain(ALIASES.get(plain(name), name)) for name in (*cells, *source.columns)}


def positions(header: Sequence[str], name: str) -> list[int]:
    """Where a header that the user named stands. The exact spelling wins over a loose one."""
    exact = [at for at, cell in enumerate(header) if cell.strip() == name]
    return exact or [at for at, cell in enumerate(header) if plain(cell) == plain(name) != ""]


def without(header: Sequence[str], *names: str) -> dict[int, str]:
    """The cells of a header by their positions, but for those that the user named so."""
    named = {at for name in names for at in positions(header, name)}
    return {at: cell.strip() for at, cell in enumerate(header) if at not in named}


def stated_column(source: Source, sheet: Sheet, name: str, *key: str) -> int:
    """Where the one column stands that the config names under `key`."""
    if len(found := positions(sheet.header, name)) != 1:
        remedy = "Keep one." if found else suggestion(name, filter(None, sheet.header))
        problem = f"the header has {'two columns' if found else 'no column'} {quote(name)}"
        raise InputError(f"{sheet.place(source)}: {problem}. {remedy}{sheet.hint}", *key)
    return found[0]


def refuse_second_sheet(source: Source, sheet: Sheet, alike: Callable[[list[str]], bool]) -> None:
    for name, row in sheet.elsewhere:
        if alike(row):
            problem = f"the sheet {quote(name)} holds a table like that of the first"
            raise InputError(f"{source}: {problem}. {CHOOSE_SHEET}")


def find_header(
    source: Source,
    required: Sequence[str],
    optional: Sequence[str],
    extra: Sequence[str],
    aliases: Mapping[str, str],
) -> tuple[Sheet, dict[str, int]]:
    """The first row that names every required and every chosen column, and each part's place."""
    wanted, chosen = (*required, *optional, *extra), source.chosen
    keys = {part: source.beside("columns", part.partition(":")[0]) for part in chosen}
    for part, name in chosen.items():
        if part in source.columns and part not in wanted:
            problem = f"this table has no such part. {suggestion(part, (*required, *optional))}"
            raise InputError(problem, *keys[part])
        if plain(name) in map(plain, source.ignore):
            raise InputError(f"column {quote(name)} is also in `ignore`. Keep one.", *keys[part])
    parts = {**aliases, **{plain(name): name for name in wanted}}
    parts = {name: part for name, part in parts.items() if part not in chosen}

    def places(row: Sequence[str]) -> dict[str, list[int]]:
        free = without(row, *source.ignore, *chosen.values())
        found = {part: positions(row, name) for part, name in chosen.items()}
        return {part: found[part] for part in found if found[part]} | _named(free, parts, required)

    def missing(row: Sequence[str]) -> set[str]:
        return {*required, *chosen}.difference(places(row))

    sheets, again = tee(sheets_of(source))
    sheet = next((each for each in sheets if not missing(each.header)), None)
    sheet = sheet or min(again, key=lambda s: (len(missing(s.header)), -sum(map(bool, s.header))))
    found = places(sheet.header)
    for part, name in chosen.items():
        stated_column(source, sheet, name, *keys[part])
    if absent := [part for part in required if part not in found]:
        choose = f", or say which is which in `model.columns`, as in {{{absent[0]}: NAME}}"
        raise InputError(
            f"{sheet.place(source)}: the header has no column {listing(absent)}. It has "
            f"{listing(filter(None, sheet.header)) or 'none'}. Name the columns "
            f"{', '.join(required)}, separated by commas, semicolons or tabs"
            f"{choose * source.is_model}.{sheet.hint}"
        )
    refuse_second_sheet(source, sheet, lambda row: not missing(row))
    if twice := [part for part in found if len(found[part]) > 1]:
        raise InputError(f"{sheet.place(source)}: there are two columns for {twice[0]}. Keep one.")
    unnamed = set(optional) - {*found, *map(aliases.get, found)}
    for at, cell in without(sheet.header, *source.ignore, *source.where).items():
        meant = get_close_matches(plain(cell), unnamed, n=1, cutoff=_ALIKE)
        if meant and [at] not in found.values():
            raise InputError(
                f"{sheet.place(source)}: column {quote(cell)} looks like {meant[0]}. "
                "Rename it to that, or else to something unlike it, or list it in `model.ignore`."
            )
    return sheet, {part: found[part][0] for part in (*wanted, *chosen) if part in found}


def _named(
    cells: Mapping[int, str], parts: Mapping[str, str], required: Sequence[str]
) -> dict[str, list[int]]:
    """The cells that name each part. If none names a required one, a unit may follow its name."""
    found: dict[str, list[int]] = {}
    for at, cell in cells.items():
        if part := parts.get(plain(cell)):
            found.setdefault(part, []).append(at)
    absent = set(required) - set(found)
    for at, cell in cells.items():
        with_unit = _BRACKETED.fullmatch(cell)
        if with_unit and is_unit(with_unit[2]) and parts.get(plain(with_unit[1])) in absent:
            found.setdefault(parts[plain(with_unit[1])], []).append(at)
    return found
