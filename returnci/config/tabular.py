"""The keys of every kind of model that reads a table, and a data file in place of a config."""

import os
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, PlainValidator, ValidationInfo

from returnci.config.fields import Valued, amount, as_list, file_path
from returnci.core.errors import InputError, at_key, quote
from returnci.formats import frames
from returnci.formats.header import header_names, sheets_of
from returnci.formats.source import MODEL, Frame, Source
from returnci.model.labels import plain

_TABLES = (".csv", ".tsv", ".gz", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet")
_MODEL_CHECKERS = (".prism", ".pm", ".nm", ".sm", ".jani", ".drn", ".umb")
# What people call the parts of a model. These choose only the reader, which asks for `columns`.
_STATE = "state|from|fromstate|source|current|obs|observation|s"
_NEXT_STATE = "nextstate|to|tostate|target|next|nextobs|nextobservation|sp"
_CHANCE, _RATE = "probability|p|chance|likelihood", "rate|transitionrate|intensity|hazard"


def _table(value: Any, info: ValidationInfo) -> Path | Frame:
    """Only a config that was passed in Python, and so has no folder, may hold the table itself."""
    if info.context is None and frames.is_table(value):
        return frames.as_frame(value)
    return file_path(value, info)


def header_name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"{quote(value)} is not a name. Give one, as it stands in the file.")
    return str(value).strip()


def _part(part: str, given: Any) -> str | dict[str, Any]:
    if not isinstance(given, Mapping):
        return header_name(given)
    if part != "reward":
        raise InputError("only `reward` can be a weighted sum. Name one column.")
    weights = {
        header_name(name): amount(weight, f"the weight of {quote(name)}")
        for name, weight in given.items()
        if weight is not None
    }
    if not weights:
        raise InputError("the sum is empty. Write one such as {qaly: 50000, cost: -1}.")
    return weights


def _columns(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Mapping):
        raise InputError(f"expected {{part: column}}, as in {{reward: cost}}, not {quote(value)}.")
    parts = {}
    for key, given in value.items():
        part = str(key).strip().lower()
        if given is not None:
            with at_key(str(key)):
                parts[part] = _part(part, given)
    return parts or None


def _ignore(value: Any) -> list[str] | None:
    names = as_list(value)
    if not isinstance(names, list | tuple):
        raise InputError(f"expected a list of columns, as in [step], not {quote(value)}.")
    return list(map(header_name, names)) or None


def _where(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, Mapping):
        raise InputError(f"expected {{column: value}}, as in {{policy: new}}, not {quote(value)}.")
    wanted = {header_name(name): np.asarray(value[name], object).tolist() for name in value}
    for name, each in wanted.items():
        if not isinstance(each, str | int | float):
            raise InputError(f"{quote(each)} is not one word or number. Give one.", name)
    return wanted or None


def python_source(
    table: Any, columns: Any, sheet: Any, ignore: Any = (), where: Any = None
) -> Source:
    """The same keys as the arguments of a function."""
    if not frames.is_table(table) and not isinstance(table, str | os.PathLike):
        raise InputError(f"{quote(table)} is not a path, a DataFrame or a mapping of columns.")
    return Source(
        frames.as_frame(table) if frames.is_table(table) else Path(table).expanduser(),
        _columns(columns or {}) or {},
        None if sheet is None else header_name(sheet),
        _ignore(ignore) or (),
        _where(where or {}) or {},
    )


TableFile = Annotated[Path | Frame, PlainValidator(_table)]
Ignored = Annotated[list[str] | None, BeforeValidator(_ignore)]


class Tabular(Valued):
    columns: Annotated[dict[str, Any] | None, BeforeValidator(_columns)] = None
    sheet: Annotated[str | None, BeforeValidator(header_name)] = None
    ignore: Ignored = None
    where: Annotated[dict[str, Any] | None, BeforeValidator(_where)] = None

    def source(self, path: Path | Frame) -> Source:
        layout = self.columns or {}, self.sheet, self.ignore or (), self.where or {}
        return Source(path, *layout, valuation=self.valuation)

    def refuse_layout(self, why: str, *section: str) -> None:
        """For a model that has no table to which these keys could apply."""
        for key in self.source(Path()).stated:
            raise InputError(f"{why}. Remove `{key}`.", *section, key)


def _is_model_checkers(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").removesuffix(".xz").endswith(_MODEL_CHECKERS)


def is_data(path: Path) -> bool:
    if _is_model_checkers(path) or path.suffix in (".yaml", ".yml"):
        return _is_model_checkers(path)
    from returnci.formats import array_files, files

    folder = array_files.minari(path) != path or bool(files.monitor_files(path))
    return folder or path.suffix.lower() in (*_TABLES, *array_files.SUFFIXES)


def model_of(path: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """The `model` section for a data file. `given` holds what --set put there, which is kept."""
    return dict(given) if "kind" in given else {"kind": _kind(path, given), **given}


def _kind(path: Path, given: Mapping[str, Any]) -> str:
    if _is_model_checkers(path):
        return "prism"
    from returnci.formats import array_files, files, square

    if array_files.is_archive(found := array_files.minari(path)):
        return "log" if array_files.is_minari(found) else _of_arrays(path, array_files.names(found))
    chosen = given.get("columns")
    parts = set(map(plain, chosen if isinstance(chosen, Mapping) else ()))
    if "return" in parts or files.monitor_files(path):
        return "returns"
    source = python_source(path, None, given.get("sheet"), given.get("ignore") or ())
    sheets = list(sheets_of(Source.of(source, *MODEL)))
    matrix = square.header_line(source, sheets)
    for each in takewhile(lambda each: each.line != matrix, sheets):
        if kind := _of_columns(header_names(source, each) | parts):
            return kind
    if square.is_generator(source):
        return "rates"
    if matrix or {"rewards", "timing"} & set(given) or square.resembles_matrix(sheets):
        return "matrix"
    raise InputError(
        f"{path}: its columns do not show what it holds. For one run a row, name the column of "
        "returns with --set model.columns.return=NAME. For one step a row, it needs `reward` with "
        "`terminated` or `truncated`, or with `state` and `next_state`; --set "
        "model.columns.reward=NAME and the like say which is which. A model needs `state`, "
        "`next_state` and `probability` or `rate`, or the same states in its header row and first "
        f"column. --set model.kind=KIND gives the kind outright.{sheets[0].hint}"
    )


def _of_columns(names: set[str]) -> str | None:
    """`names` are in lower case and without punctuation."""
    from returnci.formats import returns_file, runs

    def has(*parts: str) -> bool:
        return all(any(re.fullmatch(part, name) for name in names) for part in parts)

    flagged = has("|".join(runs.FLAGS))
    if has(_STATE, _NEXT_STATE, _CHANCE):
        return "table"
    if has(_STATE, _NEXT_STATE, _RATE) and not flagged:
        return "rates"
    if has("reward") and (flagged or has("state", "nextstate")):
        return "log"
    return "returns" if has("return") or has(*returns_file.MONITOR_COLUMNS) else None


def _of_arrays(path: Path, names: set[str]) -> str:
    from returnci.formats import runs

    if "results" in names:
        return "returns"
    if "rewards" in names and names & set(runs.FLAGS):
        return "log"
    if {"phi", "mu", "theta"} <= names:
        return "linear_mdp"
    if {"P", "R"} <= names:
        return "arrays"
    raise InputError(
        f"{path}: its arrays do not show what it holds. Evaluations need `timesteps` and "
        "`results`, a log `rewards` with `terminals` or `timeouts`, and a model `P` and `R`. "
        "--set model.kind=KIND gives the kind outright."
    )
