"""Which rows of a log without states are steps, and whether they are in order.

Only rewards and flags can show it. A row that is read as a step, and is none, delays the rewards
after it, and so moves a discounted return and pushes real steps past the horizon.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from returnci.core.errors import InputError
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples import streams
from returnci.samples.log import ResetRows
from returnci.samples.summed import Rewards
from returnci.samples.timing import joint

# A pattern in fewer episodes than these may be chance. They only choose a reading.
_SEVERAL, _MANY = 5, 20
_RESETS = ("model", "reset_rows")
_NEWEST_FIRST = (
    "this row stops an episode before any other step of it, as when the newest row is first. Put "
    "the oldest first, and remove any padding."
)


@dataclass(frozen=True, eq=False)
class Rows:
    """`refuse` raises for the first row of a mask, with the problem and the row's place."""

    given: Rewards
    refuse: Callable[[Mask, str], None]
    environment: Ints | None = None
    episode: Ints | None = None
    clock: Floats | None = None  # a column that may count the steps

    def steps(self, reset_rows: ResetRows | None, timed: bool) -> tuple[Rewards, Mask]:
        """The steps, and their rows. `timed` says whether it matters when a reward is paid."""
        if self.episode is None and (blocks := self._blocks()) is not None:
            return replace(self, episode=blocks).steps(reset_rows, timed)
        padding = self._padding()
        self._check_clock(padding)
        if self.episode is None:
            self._check_stops()
        resets, notes = self._resets(reset_rows, timed)
        if (extra := padding | resets).any():
            notes += (f"{extra.sum():,} rows were left out as padding or resets.",)
        found = replace(self.given, stream=self._stream, notes=(*self.given.notes, *notes))
        return found.take(~extra), ~extra

    @cached_property
    def _stream(self) -> Ints | None:
        unnamed = self.environment is None and self.episode is None
        return None if unnamed else joint(self.environment, self.episode)

    @cached_property
    def _before(self) -> Ints:
        return streams.previous(self._stream, len(self.given.reward))

    @cached_property
    def _follows(self) -> Mask:
        """The rows straight after a stop in their stream."""
        return np.asarray((self._before >= 0) & self.given.stops[self._before])

    @cached_property
    def _opens(self) -> Mask:
        first = np.asarray(self._before < 0)
        return first | self._follows if self.episode is None else first

    @cached_property
    def _blank(self) -> Mask:
        return np.asarray((self.given.reward == 0) & ~self.given.stops)

    def _blocks(self) -> Ints | None:
        """Each row's episode, if rows that pay nothing fill the episodes up to one length."""
        rows = len(self.given.reward)
        order = np.arange(rows) if self._stream is None else np.argsort(self._stream, kind="stable")
        paying, stops = self.given.reward[order] != 0, np.flatnonzero(self.given.stops[order])
        paid, widths = np.cumsum(paying), np.arange(2, rows // max(len(stops), _SEVERAL) + 1)
        for width in widths[rows % widths == 0][::-1].tolist():
            spare = width - 1 - stops % width
            if np.count_nonzero(spare) < _SEVERAL or (np.diff(stops // width) == 0).any():
                continue
            if (paid[stops + spare] != paid[stops]).any():
                continue
            all_stop, varied = len(stops) * width == rows, np.ptp(spare[spare > 0]) > 0
            if paying[::width].all() and (all_stop or varied):
                return np.argsort(order) // width
            if all_stop:
                self.refuse(
                    np.isin(np.arange(rows), order[stops[spare > 0] + 1]),
                    f"the log has one stop in every {width:,} rows and pays nothing after it, so "
                    "this row may be padding. Remove the padding, or add an `episode` column.",
                )
        return None

    def _padding(self) -> Mask:
        """The rows that come after the stop of their `episode`."""
        reward, stop, follows = self.given.reward, self.given.stops, self._follows
        if self._stream is None or self.episode is None:
            return np.zeros(len(reward), dtype=bool)
        if not (stop & ~self._opens).any():
            self.refuse(np.isin(np.arange(len(reward)), self._before[follows]), _NEWEST_FIRST)
        first = np.full(self._stream.max() + 1, len(reward))
        np.minimum.at(first, self._stream[follows], np.flatnonzero(follows))
        late = np.asarray(np.arange(len(reward)) >= first[self._stream])
        self.refuse(
            late & (reward != 0),
            "this row pays after its episode has stopped. Remove the rows after each stop, or give "
            "each run its own `episode`.",
        )
        return late

    def _check_stops(self) -> None:
        """With no `episode`, the stops alone divide the rows."""
        reward, stop = self.given.reward, self.given.stops
        again = self._follows & stop
        self.refuse(
            again & ((reward == 0) | (reward == reward[self._before])),
            "this row stops straight after another, so it may be padding or a run of one step. "
            "Remove the padding, or add an `episode` column.",
        )
        if stop[0] and not stop[-1] and stop.sum() >= _MANY and not again.any():
            self.refuse(stop, _NEWEST_FIRST)

    def _check_clock(self, padding: Mask) -> None:
        if self.clock is None:
            return
        # A reset row may have any number.
        inside = ~self._opens & ~padding & ~(self._opens & self._blank)[self._before]
        moved = self.clock - self.clock[self._before]
        if moved[inside].any():  # Otherwise it numbers something else, such as a checkpoint.
            self.refuse(
                inside & (moved <= 0),
                "this step's number is no later than that of the one before it in its episode. Put "
                "the oldest row first, mark every stop, and tell environments apart by an `env` "
                "column. If the column does not count steps, remove it.",
            )

    def _resets(self, declared: ResetRows | None, timed: bool) -> tuple[Mask, tuple[str, ...]]:
        """The rows in which a vector environment resets, and a note if some only may be."""
        first = self._first_episodes()
        later, none = self._opens & ~first, np.zeros(len(first), dtype=bool)
        fits = self._blank[later].all()
        if declared == "skip":
            if not fits:
                raise InputError(
                    "the later episodes do not each open with a row that has no reward and no "
                    "flag. Remove this key, or add an `env` column.",
                    *_RESETS,
                )
            return later, ()
        if declared or not (timed and fits and later.any()):
            return none, ()
        if self.given.reward[first].any():
            raise InputError(
                "every episode but the first opens with a row that pays nothing, as when a vector "
                "environment resets. Set this to `skip` if those rows are resets, or to `keep`.",
                *_RESETS,
            )
        return none, (
            "Each episode's first row pays nothing, and was read as a step. If a vector "
            "environment wrote it at a reset, set `model.reset_rows: skip`.",
        )

    def _first_episodes(self) -> Mask:
        """The row that opens each environment's first episode, which no reset precedes."""
        rows = len(self.given.reward)
        first = np.asarray(streams.previous(self.environment, rows) < 0)
        if self.environment is None and self.episode is not None:
            # Several environments may hide behind `episode`. Theirs open before any has stopped,
            # or else are the leading ones that do not open as all the rest do.
            first[: self.given.stops.argmax() + 1] = True
            opening = np.flatnonzero(self._opens)
            leading = int(self._blank[opening].argmax())
            if len(opening) - leading >= _SEVERAL and self._blank[opening[leading:]].all():
                first[opening[:leading]] = True
        return first & self._opens
