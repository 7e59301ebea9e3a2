"""A model from a table of outcomes: a file, rows in the config, or the entries of a matrix."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from returnci.core import limits
from returnci.core.errors import EntryError, InputError
from returnci.formats import formulas, strays
from returnci.formats.source import MODEL, Cells, Frame, Readable, Source
from returnci.formats.table import Table, percent_notes, read_table
from returnci.model import ends
from returnci.model.amounts import Amounts, Batch, averaged, check_cells, possible
from returnci.model.expressions import Valuation
from returnci.model.labels import lookalikes, repeats
from returnci.model.mdp import MDP
from returnci.model.probability import invalid, misses_one, rescaling_notes, without_residue
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.solver.rules import FinalReward
from returnci.systems.finite.model import Model

_REQUIRED = ("state", "next_state", "probability", "reward")
_FULL = ("state", "action", "next_state", "probability", "reward", "terminated")


def from_csv(
    path: Readable, terminal: Iterable[Any], start: Any, first_step: int | None = None
) -> Model:
    table = read_table(Source.of(path, *MODEL), _REQUIRED, ("action", "terminated"), ("step",))
    return _model(table, terminal, start, first_step)


def from_rows(
    rows: Sequence[Sequence[Any]],
    terminal: Iterable[Any],
    start: Any,
    valuation: Valuation | None = None,
) -> Model:
    names = _REQUIRED if len(rows[0]) == len(_REQUIRED) else _FULL
    for index, row in enumerate(rows):
        if len(row) not in ((4,) if names is _REQUIRED else (5, 6)):
            raise InputError(
                f"the row has {len(row)} items. Write [state, action, next_state, probability, "
                "reward] and optionally terminated, or leave the action out of every row.",
                *("model", "rows", index),
            )
    columns = zip(*([*row, False][: len(names)] for row in rows), strict=True)
    source = Source(Frame((), (), "table"), key=("model", "rows"), valuation=valuation)
    cells = dict(zip(names, map(Cells.of, columns), strict=True))
    return _model(Table(source, cells, np.arange(len(rows)), ""), terminal, start, None)


def _model(table: Table, terminal: Iterable[Any], start: Any, first_step: int | None) -> Model:
    ended = table.flags("terminated") if "terminated" in table.columns else None
    if ended is not None:
        table = table.filled("next_state", "state", ended)
    valuation = table.source.valuation or Valuation()
    table = replace(table, source=replace(table.source, valuation=valuation))
    typed, percent = table.columns["probability"], tuple[str, ...]()
    chance = formulas.values(table.zeroed(formulas.is_rest, "probability"), "probability")
    if (rest := typed.worded(formulas.is_rest)).any():
        _refuse_repeats(table, rest)
    elif chance.max() > 1 and not typed.worded(valuation.mentioned).any():
        percent = percent_notes(chance[0], _groups(table), table.source.name)
    step = table.steps() if "step" in table.columns else None
    keys = {"terminated": ended, "start": start, "step": step, "first_step": first_step}
    with table.locating():
        reward = formulas.amounts(table, "reward")
        mdp, cases = built(table, chance / 100 if percent else chance, reward, terminal, **keys)
    notes = (*table.notes, *percent, *lookalikes(mdp.states, "states"))
    notes += strays.among_outcomes(table, mdp, start is not None)
    mdp = replace(mdp, reward_name=table.source.reward_name)
    return Model(mdp, table.source.name, notes=notes, cases=cases)


def built(
    table: Table, chance: Floats, reward: Amounts, terminal: Iterable[Any], **keys: Any
) -> tuple[MDP, Batch | None]:
    """As `MDP.from_outcomes`. If the parameters vary, this is the averaged model with its cases.

    `chance` has 0 for `rest`. The model keeps each outcome that any case allows, and each whose
    probability is drawn, since other draws may allow it.
    """
    valuation, typed = table.source.valuation or Valuation(), table.columns["probability"]
    labels = [table.labels(name) if name in table.columns else None for name in _FULL[:3]]
    rest, drawn = typed.worded(formulas.is_rest), typed.worded(valuation.is_drawn)
    if rest.any():
        group = _groups(table)
        twice = rest & (np.bincount(group, rest)[group] > 1)
        table.refuse(twice, None, "two cells stand for the rest of the same outcomes. Keep one.")
        chance = np.where(rest, formulas.left_by(_totals(chance, group)), chance)
        drawn |= rest & (np.bincount(group, drawn)[group] > 0)

    def model(chances: Floats, rewards: Floats) -> MDP:
        state, action, after = labels
        return MDP.from_outcomes(state, action, after, chances, rewards, terminal=terminal, **keys)

    def checked(case: int, rewards: Floats) -> MDP:
        try:
            return model(chance[case % len(chance)], rewards[case % len(rewards)])
        except EntryError as error:
            group = _groups(table)
            texts = list(typed.take(group == group[error.index]).pool)
            if np.ptp(rewards[:, error.index]) > 0:  # The reward may be at fault.
                texts += valuation.sources
            where = valuation.where(case, texts)
            problem = f"{error.problem} This is so{where}." if where else error.problem
            raise type(error)(problem, error.index) from None

    paid, random = reward.means(valuation.count), bool((reward.law >= 0).any())
    if not valuation.varies:
        if not random:
            return checked(0, paid), None
        from returnci.model.sealed import sealed

        # This model only words the errors. In it, no random reward may look like none.
        checked(0, np.where(paid, paid, reward.scale))
        return sealed(reward.drawn(), partial(model, chance[0])), None
    check_cells(valuation.count, chance.shape[1])
    states, (state, _) = table.encoded("state", "next_state")
    over, group = ends.terminal_mask(terminal, states)[state], _groups(table)
    total = _totals(kept := without_residue(chance), group)
    wrong = invalid(kept) | misses_one(total, np.bincount(group)[group])
    wrong = wrong | ~(np.abs(paid) <= limits.REWARD)
    wrong = np.where(over, (paid != 0) & (kept != 0), wrong)
    # The ordinary checks say what is wrong. They pass only rows that no run uses.
    for case in np.flatnonzero(wrong.any(axis=1)).tolist():
        checked(case, paid)
    kept = np.divide(kept, total, out=np.zeros_like(total), where=total > 0)
    mean = possible(averaged(kept, valuation.weights), kept.any(axis=0) | drawn)
    numbered = model(mean, np.where(over, 0.0, np.arange(1, len(over) + 1)))
    mdp, batch = _with_rewards(numbered, kept, mean, paid, valuation.weights)
    notes = rescaling_notes(total[:, ~over], "Transition probabilities")
    return replace(mdp, notes=mdp.notes + notes), batch._replace(random=random)


def _with_rewards(
    mdp: MDP, chance: Floats, mean: Floats, paid: Floats, weights: Floats
) -> tuple[MDP, Batch]:
    """The averaged model has each entry's number for a reward, which shows where the entry went.

    Number 0 is left for the outcome with which a terminal state rests.
    """
    given = weights @ (chance * paid) / np.where(mean > 0, mean, 1) if len(paid) > 1 else paid[0]
    usual = np.append(0.0, np.where((paid == paid[0]).all(axis=0), paid[0], given))
    entries = [phase.reward.astype(np.intp) for _, phase in ((0, mdp), *mdp.later)]
    check_cells(len(weights), sum(map(len, entries)))
    pairs = zip(mdp.later, entries[1:], strict=True)
    later = tuple((step, replace(phase, reward=usual[at])) for (step, phase), at in pairs)
    chance, paid = np.insert(chance, 0, 1.0, axis=1), np.insert(paid, 0, 0.0, axis=1)
    batch = Batch(tuple(chance[:, at] for at in entries), tuple(paid[:, at] for at in entries))
    return replace(mdp, reward=usual[entries[0]], later=later), batch


def _totals(values: Floats, group: Ints) -> Floats:
    """For each entry, the sum of those in its group."""
    members = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
    return np.asarray(members @ values.T).T[:, group]


def _groups(table: Table) -> Ints:
    """The rows that share a number here make one distribution."""
    keys: list[Any] = table.encoded(*(n for n in ("state", "action") if n in table.columns))[1]
    keys += [np.nan_to_num(table.steps())] if "step" in table.columns else []
    return np.unique(keys, axis=1, return_inverse=True)[1].ravel()


def _refuse_repeats(table: Table, rest: Mask) -> None:
    """Beside `rest`, no sum shows a row that was pasted twice, or that is meant for another age."""
    group = _groups(table)
    rows = ~rest & (np.bincount(group, rest)[group] > 0)
    # Rows with different probabilities may be two causes, unless an unread column sets them apart.
    parts = ("reward", "terminated", *(() if table.others() else ("probability",)))
    others = [cells.codes for name, cells in table.columns.items() if name.startswith(parts)]
    keys = [group, *table.encoded("next_state")[1], rows, *others]
    problem = (
        "an earlier row has the same outcome, and `rest` would hide a slip. Delete one, or if they "
        "add up, write them as one row with a probability such as 0.1 + 0.2."
    )
    table.refuse(rows & repeats(np.unique(keys, axis=1, return_inverse=True)[1]), None, problem)


def final_reward(given: Readable | Mapping[Any, Any], valuation: Valuation) -> FinalReward:
    def fault(row: int, problem: str) -> InputError:
        return table.fault(row, None, problem) if table else InputError(problem, "final_reward")

    states: Sequence[Any]
    if isinstance(given, Mapping):
        table, states, paid = None, list(given), formulas.by_state(given, valuation, "final_reward")
    else:
        source = replace(Source.of(given, "final_reward"), valuation=valuation)
        table = read_table(source, ("state", "reward"), aliases={"finalreward": "reward"})
        states, paid = table.labels("state"), formulas.amounts(table, "reward")
    try:
        cases, drawn = paid.means(valuation.count), paid if (paid.law >= 0).any() else None
    except EntryError as error:
        raise fault(error.index, error.problem) from None
    mean, notes = averaged(cases, valuation.weights), table.notes if table else ()
    return FinalReward(
        states, mean, fault, notes, cases if valuation.varies or not drawn else None, drawn
    )
