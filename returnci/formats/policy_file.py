"""A policy from a table, and the policies, functions and weights that `fit` reads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, listing
from returnci.formats.source import Readable, Source
from returnci.formats.table import Table, read_table
from returnci.learning.target import MOST_FUNCTIONS, Target
from returnci.model.labels import Label, find, repeats
from returnci.model.policy import Entries
from returnci.numerics.segments import Floats
from returnci.solver.rules import Rule

_NO_LIMIT = ("", "-inf", "-infinity", "-∞", "none")


def entries(table: Table) -> Entries:
    states, actions = table.labels("state"), table.labels("action")
    weighted = "probability" in table.columns
    chances = table.numbers("probability") if weighted else np.ones(len(states))
    steps = table.steps() if "step" in table.columns else None
    earned = _earned(table) if "earned" in table.columns else None
    return Entries(states, actions, chances, steps, earned)


def _earned(table: Table) -> Floats:
    filled = table.columns["earned"].where(lambda cell: cell.strip().lower() not in _NO_LIMIT)
    earned = np.full(len(filled), -np.inf)
    earned[filled] = table.take(filled).numbers("earned")
    return earned


def from_csv(path: Readable) -> Rule:
    source = Source.of(path, "policy", "path")
    table = read_table(source, ("state", "action"), ("probability",), ("step", "earned"))
    return Rule(
        "table",
        f"policy from {path.name}",
        given=entries(table),
        fault=lambda row, problem: table.fault(row, None, problem),
        notes=table.notes,
    )


def _names(table: Table, column: str) -> list[Label]:
    names, (codes,) = table.encoded(column)
    too_many = f"is too many: give {MOST_FUNCTIONS:,} at most."
    table.refuse_cell(codes >= MOST_FUNCTIONS, column, too_many)
    return names


def _filled(table: Table, column: str, **axes: Sequence[Label]) -> Floats:
    """A column's numbers, with an axis for each column of labels. What is left out is 0."""
    at = tuple(find(table.labels(name), labels) for name, labels in axes.items())
    for name, found in zip(axes, at, strict=True):
        known = listing(axes[name])
        table.refuse_cell(found < 0, name, f"is not in the model. Use one of {known}.")
    numbers, filled = table.numbers(column), np.zeros(list(map(len, axes.values())))
    table.refuse_cell(np.abs(numbers) > limits.REWARD, column, "is too large. Rescale the numbers.")
    again = repeats(np.ravel_multi_index(at, filled.shape))
    table.refuse_cell(again, "state", "repeats an earlier row. Keep one.")
    filled[at] = numbers
    return filled


def read_functions(path: Path, target: Target, column: str, *key: str) -> Floats:
    """(S, m), from the columns state, `column` and value. `key` is under `fit`."""
    table = read_table(Source.of(path, "fit", *key), ("state", column, "value"))
    return _filled(table, "value", state=target.mdp.states, **{column: _names(table, column)})


def read_weights(path: Path, target: Target) -> Floats:
    """(A, S). A pair that is left out has no weight."""
    table = read_table(Source.of(path, "fit", "vaml", "weights"), ("state", "action", "weight"))
    weights = _filled(table, "weight", action=target.mdp.actions, state=target.mdp.states)
    table.refuse_cell(table.numbers("weight") < 0, "weight", "is negative. Give 0 or more.")
    if not (weights := weights * target.available).any():
        raise InputError(f"{path}: no available pair has any weight. Give one a weight above 0.")
    return weights / weights.max()


def read_policies(path: Path, target: Target) -> Floats:
    """(n, A, S). A policy is uniform in a state that it leaves out."""
    source = Source.of(path, "fit", "ve", "policies")
    table = read_table(source, ("policy", "state", "action"), ("probability",))
    which, policies = find(table.labels("policy"), _names(table, "policy")), []
    for index in range(which.max() + 1):
        with (own := table.take(which == index)).locating():
            policies.append(target.table(entries(own).on(target.mdp)))
    return np.stack(policies)
