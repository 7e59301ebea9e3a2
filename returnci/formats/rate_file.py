"""A model in continuous time from a table of rates, a generator matrix or rows in the config."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnci.core.errors import EntryError, InputError, at_key, listing, quote
from returnci.formats import formulas, strays
from returnci.formats.header import header_names, sheets_of
from returnci.formats.source import MODEL, Cells, Frame, Source
from returnci.formats.square import is_blank, is_entry, is_rest, layout_of, read_square
from returnci.formats.table import Table, read_table
from returnci.model import ends, labelled, outcomes, rates
from returnci.model.expressions import Valuation
from returnci.model.labels import Label, lookalikes, named, repeats
from returnci.model.rewards import RandomRewards
from returnci.numerics.segments import Floats, Ints
from returnci.systems.finite.rate_subject import RateModel

_REQUIRED = ("state", "next_state", "rate")
_NO_ACTIONS = "a model in continuous time has no actions"
# A generator's row may miss 0 by the first share of its exit rate, or by the second if its printed
# digits explain that. The diagonal is only a check, so no result rests on either.
_EXACT, _ROUNDED = 1e-6, 0.02


def from_rows(rows: Sequence[Sequence[Any]], valuation: Valuation) -> Table:
    for index, row in enumerate(rows):
        if len(row) not in (3, 4):
            raise InputError(
                f"the row has {len(row)} items. Write [state, next_state, rate] and optionally a "
                f"reward: {_NO_ACTIONS}.",
                *("model", "rows", index),
            )
    columns = map(Cells.of, zip(*([*row, 0][:4] for row in rows), strict=True))
    cells = dict(zip((*_REQUIRED, "reward")[: max(map(len, rows))], columns, strict=False))
    source = Source(Frame((), (), "table"), key=("model", "rows"), valuation=valuation)
    return Table(source, cells, np.arange(len(rows)), "")


def from_file(
    source: Source, terminal: Sequence[Label], rewards: Any
) -> tuple[Table, Mapping[Label, Any] | None]:
    """The table of jumps, and `rewards` by state. A matrix may have those in a column."""
    source = Source.of(source, *MODEL)
    known = source.valuation.tables if source.valuation else None
    if not (known and MODEL in known):
        sheets = list(sheets_of(source))
        listed = any({"rate", "nextstate"} & header_names(source, each) for each in sheets)
        if not listed and layout_of(source, sheets):
            return _from_generator(source, terminal, rewards)
    if isinstance(rewards, str):
        problem = "only a generator matrix can have them in a column. Give {state: amount}."
        raise InputError(problem, "model", "rewards")
    table = read_table(source, _REQUIRED, ("reward", "time"), ("action",))
    if "action" in table.columns and len(table.columns["action"].pool) > 1:
        raise InputError(
            f"{source} has a column of actions, and {_NO_ACTIONS}. Keep the rows of one policy, "
            "as with `model.where`, or give a table of probabilities for each step."
        )
    return table, rewards


def _from_generator(
    source: Source, terminal: Sequence[Label], rewards: Any
) -> tuple[Table, Mapping[Label, Any] | None]:
    if source.columns:
        raise InputError(
            "a generator matrix has no columns to choose. Remove this.", "model", "columns"
        )
    table, rows, columns, further = square = read_square(source, rewards, terminal)
    own = np.array([[state == other for other in columns] for state in rows])
    table.refuse_cell(own.sum(axis=1) == 0, "state", "has no column. Add one.")
    for header, part in further.items():
        if any(is_entry(source, cell) and not is_blank(cell) for cell in table.columns[part].pool):
            raise InputError(
                f"{source}: {quote(header)} has a column but no row. Give it one, or list it under "
                "`terminal` if it ends the run, or in `model.ignore` if it is no state."
            )
    given = np.column_stack([each[0] for each in square.values(*columns.values())])
    rest, rate = square.where(is_rest) & ~own, np.where(own, 0, given)
    for at, part in enumerate(columns.values()):
        table.refuse_cell(rest[:, at], part, "can stand only on the diagonal. Give the rate.")
        with table.locating(part):
            rates.check_rates(rate[:, at])
    total, leaving, stated = given.sum(axis=1), rate.sum(axis=1), ~square.where(is_blank)[own]
    printed = [square.rounding(row, 1) for row in range(len(rows))]
    allowed = np.clip(printed, _EXACT * leaving, _ROUNDED * leaving)
    table.refuse(
        stated & ~(np.abs(total) <= allowed),
        None,
        lambda row: (
            f"the row of {quote(rows[row])} sums to {total[row]:.8g}, and that of a generator "
            "sums to 0. Correct it, or leave the diagonal empty. If it is the columns that sum "
            "to 0, transpose the matrix, and if the rows sum to 1, use `kind: matrix`."
        ),
    )
    if (rounded := stated & (np.abs(total) > _EXACT * leaving)).any():
        table = table.noting(
            f"In {source.name}, rounding to the printed digits leaves a sum off 0 "
            f"({table.counting} {listing(table.lines[rounded].tolist())}). The rates off the "
            "diagonal were used."
        )
    if isinstance(rewards, str):
        rewards = dict(zip(rows, formulas.values(table, "reward")[0].tolist(), strict=True))
    # The diagonal is kept, at rate 0, so that a row of zeros is a state that is never left.
    origin, target = np.nonzero(own | (given != 0))
    parts = named(rows, origin), named(list(columns), target), rate[origin, target].tolist()
    found = dict(zip(_REQUIRED, map(Cells.of, parts), strict=True))
    return Table(source, found, table.lines[origin], "", remarks=table.notes), rewards


def model(
    table: Table,
    rewards: Mapping[Label, Any] | None,
    terminal: Sequence[Label],
    first_time: float | None,
    start: Any,
) -> RateModel:
    valuation, paying = table.source.valuation or Valuation(), rewards or {}
    states, (source, target) = table.encoded("state", "next_state")
    outcomes.check_size(len(states), len(source))
    rate, cells = formulas.values(table, "rate")[0], table.columns["rate"]
    try:
        rates.check_rates(rate)
    except EntryError as error:
        where = valuation.where(0, valuation.mentioned(cells[error.index]))
        raise table.fault(
            error.index, None, error.problem + f" This is so{where}." * bool(where)
        ) from None
    over = ends.terminal_mask(terminal, states)
    with at_key("model", "rewards"):
        income, places = np.zeros(len(states)), labelled.located(list(paying), states)
    income[places] = formulas.by_state(paying, valuation, "model", "rewards", random=False).shift[0]
    if (unpaid := over & (income != 0)).any():
        raise InputError(
            f"terminal state {quote(states[int(unpaid.argmax())])} has a reward, but a run ends on "
            "entry. To pay it once, make it the `reward` of the jumps that lead there. To pay it "
            "until the horizon, take the state out of `terminal`.",
            *("model", "rewards"),
        )
    known = over.copy()
    known[source] = known[places] = True
    table.refuse_cell(
        ~known[target],
        "next_state",
        "has no rows of its own. Correct its name, or list it under `terminal` if it ends the run, "
        "or in `rewards` if a run stays there.",
    )
    given = formulas.amounts(table, "reward") if "reward" in table.columns else None
    with table.locating():
        paid = given.drawn() if given else RandomRewards.fixed(0 * rate)
    pays = (paid.shift != 0) | (paid.law >= 0)
    table.refuse(
        over[source] & (rate > 0) & pays,
        None,
        "the state is terminal, so this reward is never paid. Take it out of `terminal`, or set 0.",
    )
    time = _times(table, first_time)
    if isinstance(start, list):
        raise InputError("start cannot be a list. Give a state, or {state: probability}.", "start")
    chances, notes = ends.start_distribution(states[source[0]] if start is None else start, states)
    chain = rates.chain(source, target, rate * ~over[source], paid, income, chances, time)
    notes += _overlaps(table, states, source, target, paid, time) + lookalikes(states, "states")
    stray = (chances == 0) & (np.bincount(target, minlength=len(states)) == 0)
    if start is None and (stray & ~over).any():
        raise InputError(
            f"{table.source}: No row leads to state {quote(states[(stray & ~over).argmax()])}, and "
            "no run starts there. Check the spelling, or set `start`."
        )
    routes = strays.Routes(states, source, target, chances > 0, ~over)
    notes += strays.among_rates(routes, rate, pays, start is not None)
    if not chances[~over].any():
        notes += ("The start is terminal, so the return is 0. Check `start`.",)
    return RateModel(chain, states, over, table.source.name, table.notes + notes, start is None)


def _times(table: Table, first_time: float | None) -> Floats:
    """From the start of a run."""
    if "time" not in table.columns:
        if first_time is not None:
            problem = "the table has no `time` column. Name it in `model.columns`, or remove this."
            raise InputError(problem, "model", "first_time")
        return np.zeros(len(table.lines))
    time = table.numbers("time")
    table.refuse_cell(~np.isfinite(time), "time", "is no time. Give a finite number.")
    if time.min() > (first_time or 0):
        raise InputError(
            f"the table's times begin at {time.min():g}, after the start of a run. Set "
            f"`first_time` to the time at which a run begins, such as {time.min():g}.",
            *("model", "first_time"),
        )
    return time - (first_time or 0)


def _overlaps(
    table: Table,
    states: Sequence[Label],
    source: Ints,
    target: Ints,
    paid: RandomRewards,
    time: Floats,
) -> tuple[str, ...]:
    """No sum checks a table of rates, so this says where rows add up or outlast others."""

    def jump(row: int) -> str:
        return f"from {quote(states[source[row]])} to {quote(states[target[row]])}"

    pair = np.unique(source.astype(np.int64) * len(states) + target, return_inverse=True)[1]
    racing = np.unique(time, return_inverse=True)[1] * len(pair) + pair
    if (again := repeats(racing)).any() and table.others():
        raise table.fault(
            int(again.argmax()),
            None,
            f"an earlier row also leads {jump(int(again.argmax()))}. If a column says from when "
            "a row holds, name it in `model.columns`, as in {time: age}. If the rates add up, "
            "list the other columns in `model.ignore`.",
        )
    notes, keys = [], np.array([racing, paid.shift, paid.scale, paid.law])
    if again.any() and (again := repeats(np.unique(keys, axis=1, return_inverse=True)[1])).any():
        notes.append(f"Several rows lead {jump(int(again.argmax()))}, and their rates were added.")
    latest = np.full((2, len(source) + len(states)), -np.inf)
    np.maximum.at(latest[0], pair, time)
    np.maximum.at(latest[1], source, time)
    stale = (latest[0, pair] == time) & (time < latest[1, source])
    if (stale := stale & (formulas.values(table, "rate")[0] > 0)).any():
        notes.append(
            f"The rate {jump(int(stale.argmax()))} still holds after the state's other rates "
            "change. To end it, give it a row with the rate 0."
        )
    return tuple(notes)
