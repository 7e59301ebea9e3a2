"""Where a table is, and the cells that any container offers to the reader of tables."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core.errors import EntryError, quote
from returnci.model.expressions import Valuation
from returnci.numerics.segments import Floats, Ints, Mask

# A column with so few distinct cells holds each once. Only speed and memory rest on it.
_BATCH = 65_536
# The rows in which the header may stand. A file with a longer title is refused, not misread.
TITLE_LINES = 50
# What stands in a workbook's cell whose formula gave no value.
FAILED, UNCALCULATED = "#ERROR", "=(a formula with no saved value)"
MODEL = ("model", "path")
CHOOSE_SHEET = "Name a model's sheet in `model.sheet`. Give any other table a file of its own."


@dataclass(frozen=True, eq=False, repr=False)
class Cells(Sequence[Any]):
    """A column, as its distinct cells and a small code for each row: row i holds `pool[codes[i]]`.

    The pool has only cells that occur, in order of appearance. A large one may repeat a cell.
    """

    pool: NDArray[Any]
    codes: NDArray[Any]
    # Where a container tells numbers from text, the cells that it held as text.
    as_text: Sequence[str] | None = None

    @staticmethod
    def of(cells: Iterable[Any]) -> "Cells":
        gathering = Gathering()
        gathering.add(cells)
        return gathering.cells()

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, at: Any) -> Any:
        found = self.pool[self.codes[at]]
        return found.tolist() if isinstance(at, slice) else found

    def equal(self, cell: Any) -> Mask:
        return np.asarray(self.pool == cell)[self.codes]

    def where(self, test: Callable[[Any], Any]) -> Mask:
        return np.fromiter(map(test, self.pool), bool, len(self.pool))[self.codes]

    def worded(self, test: Callable[[Any], Any]) -> Mask:
        """As `where` and sooner, for a test that no plain number passes."""
        return self.where(test) if self.floats is None else np.zeros(len(self), dtype=bool)

    @property
    def blank(self) -> Mask:
        if self.pool.dtype == object or self.floats is not None:
            return self.worded(lambda cell: cell is None or not str(cell).strip())
        return np.asarray((self.pool == "") | np.strings.isspace(self.pool))[self.codes]

    @property
    def written(self) -> Any:
        """The cells whose spelling a person or a locale chose."""
        return self.pool if self.as_text is None else self.as_text

    @cached_property
    def floats(self) -> Floats | None:
        """The pool, if all of it is finite numbers as Python writes them."""
        try:
            return numbers if np.isfinite(numbers := self.pool.astype(float)).all() else None
        except (ValueError, TypeError, OverflowError):
            return None

    def zeroed(self, test: Callable[[Any], Any]) -> "Cells":
        """With 0 for the cells that pass the test, which then count as not `written`."""
        if not self.worded(test).any():
            return self
        pool = np.array(["0" if test(cell) else cell for cell in self.pool], dtype=object)
        return Cells(pool, self.codes, [cell for cell in self.written if not test(cell)])

    def converted(self, read: Callable[[Any], Any], kind: type) -> NDArray[Any]:
        """What `read` makes of each row's cell. It raises a ValueError that says what is wrong."""
        meanings = []
        for place, cell in enumerate(self.pool):
            try:
                meanings.append(read(cell))
            except ValueError as error:
                EntryError.check(self.codes == place, f"{quote(cell)} {error}")
        return np.array(meanings, dtype=kind)[self.codes]

    def take(self, rows: Ints | Mask) -> "Cells":
        codes = self.codes[rows]
        first = np.full(len(self.pool), len(codes))
        np.minimum.at(first, codes, np.arange(len(codes)))
        used = np.argsort(first)[: np.count_nonzero(first < len(codes))]
        renumbered = np.zeros(len(self.pool), dtype=codes.dtype)
        renumbered[used] = np.arange(len(used))
        return replace(self, pool=self.pool[used], codes=renumbered[codes])


class Gathering:
    """A column that is read a batch at a time."""

    def __init__(self) -> None:
        self._known: dict[Any, int] = defaultdict(count().__next__)
        # One buffer that grows in place leaves no small pieces for the allocator to keep.
        self._codes = bytearray()
        # Once most cells differ, the rest. numpy holds text in far less memory than Python does.
        self._rest: list[NDArray[Any]] = []

    def add(self, cells: Iterable[Any]) -> None:
        if len(self._known) > max(_BATCH, len(self._codes) // np.uint32().nbytes / 2):
            self._rest.append(np.array(cells, dtype=np.dtypes.StringDType()))
        else:
            self._codes += np.fromiter(map(self._known.__getitem__, cells), np.uint32).tobytes()

    def cells(self) -> Cells:
        pool, codes = np.fromiter(self._known, object), np.frombuffer(self._codes, np.uint32)
        if self._rest:
            pool = np.concatenate([pool.astype(np.dtypes.StringDType()), *self._rest])
            codes = np.append(codes, np.arange(len(self._known), len(pool), dtype=np.uint32))
        return Cells(pool, codes.astype(np.min_scalar_type(len(pool))))


@dataclass(frozen=True, eq=False)
class Frame:
    """A table that was passed in Python. Like a path, it has a name for messages."""

    header: Sequence[str]
    columns: Sequence[Cells]
    name: str = "the table"

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Source:
    """A table, with what the user said about its layout."""

    path: Path | Frame
    # For each part, its header or, for a weighted sum, the weight of each header.
    columns: Mapping[str, str | Mapping[str, Any]] = field(default_factory=dict)
    sheet: str | None = None
    # The headers of columns to leave unread, and the value that a row must have under a header.
    ignore: Sequence[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    key: tuple[str, ...] = ()  # where the config gave the table, if it did
    valuation: Valuation | None = None  # the parameters, if its cells may be expressions
    growing: bool = False  # whether a program may be in the middle of writing a row

    @property
    def is_model(self) -> bool:
        return self.key == MODEL

    def beside(self, *key: str) -> tuple[str, ...]:
        """Another key in the section that gave the table."""
        return (self.key[0], *key) if self.key else ()

    @property
    def chosen(self) -> dict[str, str]:
        """The header that the user chose for each part, and for each term of a sum."""
        chosen = {}
        for part, given in self.columns.items():
            chosen[part] = given if isinstance(given, str) else next(iter(given))
            chosen |= {} if isinstance(given, str) else {term(part, each): each for each in given}
        return chosen

    @property
    def stated(self) -> list[str]:
        """The keys with which the user described the table."""
        return [key for key in ("columns", "sheet", "ignore", "where") if getattr(self, key)]

    @property
    def reward_name(self) -> str:
        """The header chosen for the reward, or those of a sum whose signs say nothing of it."""
        chosen = self.columns.get("reward", "")
        if isinstance(chosen, str):
            return chosen
        signed = any("-" in w if isinstance(w, str) else w < 0 for w in chosen.values())
        return "" if signed else " + ".join(chosen)

    @staticmethod
    def of(given: "Readable", *key: str) -> "Source":
        source = given if isinstance(given, Source) else Source(given)
        return replace(source, key=key or source.key)

    @property
    def name(self) -> str:
        return self.path.name

    def __str__(self) -> str:
        return str(self.path)


Readable = Path | Frame | Source


def term(part: str, header: str) -> str:
    """The name of one of several columns that play a part."""
    return f"{part}: {header}"


@dataclass(frozen=True, eq=False)
class Sheet:
    """A row that may be the header, and the cells under it, which are read only on demand."""

    header: list[str]
    line: int
    # Every column under the header, and each row's line. It is told which columns will be read.
    body: Callable[[Collection[int]], tuple[list[Cells], Ints]]
    separator: str = ","  # A container that is not text spells its numbers as such a CSV file does.
    notes: tuple[str, ...] = ()
    counting: str = "line"  # what the container's own user calls the place of a row
    hint: str = ""  # where else to look, if no header is found
    # The rows that may head a table on a workbook's other sheets, each after its sheet's name.
    elsewhere: Sequence[tuple[str, list[str]]] = ()

    def place(self, source: Source) -> str:
        return f"{source}, {self.counting} {self.line}" if self.line > 0 else str(source)


def spelled(value: Any) -> str:
    """A cell of a container that has types, as a CSV file would hold it."""
    if isinstance(value, float):
        if value != value:
            return ""
        # Workbooks hold every number as a float. Up to this size, the digits are the same.
        return str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(float(value))
    return "" if value is None else str(value)


def typed(values: Sequence[Any]) -> Cells:
    cells = Cells.of(map(spelled, values))
    return Cells(cells.pool, cells.codes, list({v for v in values if isinstance(v, str)}))
