"""A policy from a user's file, or from a mapping in a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.errors import InputError
from returnci.formats.csv_file import read_csv
from returnci.formats.files import read_array
from returnci.solver.rules import Entries, Rule


def from_mapping(actions: Mapping[Any, Any]) -> Rule:
    entries = Entries(list(actions), list(actions.values()), np.ones(len(actions)))
    return Rule("table", "policy from the config", given=entries)


def from_csv(path: Path) -> Rule:
    cells = read_csv(path, ("state", "action"), ("probability",), "policy")
    states, actions = cells.labels("state"), cells.labels("action")
    weighted = "probability" in cells.columns
    chances = cells.numbers("probability") if weighted else np.ones(len(states))
    return Rule(
        "table",
        f"policy from {path.name}",
        given=Entries(states, actions, chances),
        fault=lambda row, problem: cells.fault(row, None, problem),
        notes=cells.notes,
    )


def from_npz(path: Path, key: str) -> Rule:
    return Rule(
        "array",
        f"policy {key}",
        given=read_array(path, key, "policy", "key"),
        fault=lambda _, problem: InputError(f"{path}: {problem}", "policy", "key"),
    )
