"""Why the bad runs are bad, in words and rows."""

import math
from collections.abc import Sequence
from typing import Any

from returnci.core.results import Causes, Columns, Move, Place, Setting
from returnci.output import text
from returnci.output.writer import Writer

_MOVES, _ROUGH = 8, 3  # Looks only: the moves on the page, and the digits that estimates are worth.


def rough(value: float) -> str:
    return "-" if math.isnan(value) else text.grouped(text.number(value, digits=_ROUGH))


def arrow(places: Sequence[Place], short: text.Cut) -> str:
    """A move. If its states are named by variables, the second gives those that change."""
    before, after = (str(each).split(" & ") for each in places)
    changed = " & ".join(term for term in after if term not in before)
    target = changed if "=" in changed and len(before) == len(after) > 1 else places[1]
    return f"{short(places[0])} -> {'(end)' if target is None else short(target)}"


def move_name(move: Move | None, short: text.Cut) -> str:
    return arrow((move.state, move.next_state), short) if move else "the start"


def places(causes: Causes, most: int) -> list[Place]:
    """The states of the leading moves."""
    moves = [move for _, move in leading(causes, most) if move]
    return [place for move in moves for place in (move.state, move.next_state)]


def leading(causes: Causes, most: int) -> list[tuple[float, Move | None]]:
    """The greatest effects, each with its move. None stands for the start."""
    sign = math.copysign(1, causes.bad_mean - causes.mean)
    effects: list[tuple[float, Move | None]] = [(move.effect, move) for move in causes.moves]
    if sign * causes.start > 1e-6 * abs(causes.bad_mean - causes.mean):
        effects.append((causes.start, None))
    return sorted(effects, key=lambda each: -sign * each[0])[:most]


def _gap(causes: Causes, setting: Setting) -> str:
    apart = causes.bad_mean - causes.mean
    return (
        f"the worst {text.tail_share(causes.share)} of runs average about "
        f"{text.amount(rough(abs(apart)), setting)} {'below' if apart < 0 else 'above'} the mean"
    )


def briefly(causes: Causes, setting: Setting) -> str:
    """A line for the gap, and one for each of its two greatest causes."""
    lines = [f"{_gap(causes, setting)} (an estimate, not part of the guarantee)"]
    short = text.cutter(places(causes, _MOVES))
    for effect, move in leading(causes, 2):
        source = _described(move, short) if move else "the state in which they start"
        lines.append(f"{text.amount(rough(abs(effect)), setting)} of that is from {source}")
    return "\n".join(lines)


def _described(move: Move, short: text.Cut) -> str:
    as_often = math.isclose(move.times_bad, move.times_usual, rel_tol=0.05)
    how = "made once" if rough(move.times_bad) == "1" else f"made {rough(move.times_bad)} times"
    usual = move.times_usual
    if as_often and not math.isclose(move.reward_bad, move.reward_usual, rel_tol=1e-6):
        how, usual = f"which pays {rough(move.reward_bad)}", move.reward_usual
    name = move_name(move, short)
    return f"the move {name}, {how} in a bad run and {rough(usual)} on average"


def in_full(found: Causes | str, setting: Setting, out: Writer) -> None:
    """`found` may be the reason why there are none."""
    out.section("Why the bad runs are bad")
    if isinstance(found, str):
        out.prose(f"The causes were not estimated. {found}")
        return
    out.prose(
        f"In simulation, {_gap(found, setting)}. A move's effect is its part of that gap, "
        "from being made more often than chance would have it or, for a good move, less often. "
        f"This is an estimate, worth about {found.effective_runs:,.0f} bad runs, and is not part "
        "of the guarantee."
    )
    rows = [
        ["move", text.quantity("effect", setting.unit), "times in a bad run", "times on average"]
    ]
    short = text.cutter(places(found, _MOVES))
    for size, move in leading(found, _MOVES):
        times = [rough(move.times_bad), rough(move.times_usual)] if move else ["-", "-"]
        rows.append([move_name(move, short), rough(size), *times])
    out.table(rows)
    out.figure("causes", "The moves that set the bad runs apart, and how a few such runs went.")


def columns(causes: Causes) -> Columns:
    """A row for the start, then the states, then the moves. The end of a run is an empty cell."""
    rows: list[dict[str, Any]] = [
        {"cause": "start", "effect": causes.start},
        *({"cause": "state", "state": state, "effect": size} for state, size in causes.states),
        *({"cause": "move", **move._asdict()} for move in causes.moves),
    ]
    return {key: [row.get(key) for row in rows] for key in ("cause", *Move._fields)}
