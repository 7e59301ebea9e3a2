"""The kinds of `model` that are samples of a system, with no law given."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import field_validator, model_validator

from returnci.bounds.subject import UNBOUNDED, Subject
from returnci.config.fields import Names, checked
from returnci.config.kind import Kind
from returnci.config.tabular import TableFile, Tabular
from returnci.core import limits, settings
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import Range
from returnci.core.settings import ResetRows, Rewards
from returnci.formats.source import Source
from returnci.solver.rules import Terms

if TYPE_CHECKING:
    from returnci.formats.log_file import Reading
    from returnci.samples.listed import Recorded
    from returnci.samples.log import Log


Span = Annotated[list[float] | None, checked(settings.span)]
Truncation = Annotated[
    settings.Truncation | None, checked(settings.choice, get_args(settings.Truncation))
]
_ARRAYS = "the file holds arrays, and is not a table"
_AT_ONCE = (
    "the runs seem to have been made side by side, so the file lacks those under way, which are "
    "the long ones. Say how many were made at once, as with --set model.num_envs=8, or 1."
)
_RANGE_KEY = ("model", "reward_range")
_NO_RANGE = (
    "this key is required for anything but the sums of whole episodes. Give the least and greatest "
    "reward, as [-1, 1]."
)


class LogKind(Tabular, Kind):
    recorded: ClassVar[bool] = True

    kind: Literal["log"]
    path: TableFile
    reward_range: Span = None
    states: Names | None = None
    support: TableFile | None = None
    rewards: Annotated[Rewards, checked(settings.choice, get_args(Rewards))] = "random"
    truncation: Truncation = None
    reset_rows: Annotated[ResetRows | None, checked(settings.choice, get_args(ResetRows))] = None
    values: TableFile | None = None
    value_error: Annotated[float | None, checked(settings.real, 0)] = None

    @field_validator("path")
    @classmethod
    def _dataset(cls, path: Any) -> Any:
        from returnci.formats import array_files

        return array_files.minari(path) if isinstance(path, Path) else path

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.states == []:
            raise InputError("the list is empty. List every state, or leave it out.", "states")
        if self.value_error is not None and self.values is None:
            raise InputError("this bounds the error of `values`. Give those too.", "value_error")
        return self

    def subject(self, terms: Terms, delta: float) -> Subject:
        from returnci.formats.log_file import OWN, TARGET, Reading, read_values
        from returnci.samples import importance
        from returnci.samples.log_subject import log_subject

        horizon, targeted = terms.horizon or math.inf, terms.rule.kind == "target"
        states = self._has_states(targeted)
        usable = states and terms.rule.kind in importance.FIXED and self.has_column(OWN)
        reading = Reading(
            self.reset_rows,
            weights=(OWN, TARGET) if targeted else (OWN,) if usable else (),
            one_policy=terms.rule.kind == "logged",
            states=states,
            timed=states or terms.gamma < 1 or horizon < math.inf,
        )
        found = self._read(horizon, reading)
        found = importance.with_ratios(found, terms) if reading.weights else found
        if targeted or not (states and self.reward_range):
            return self._summed(found, terms, states)
        own = None if self.values is None else read_values(self.values, found, self.value_error)
        subject = log_subject(found, self.path.name, terms, delta, own)
        return importance.also_weighted(subject) if reading.weights else subject

    def has_column(self, name: str) -> bool:
        from returnci.formats import array_files, log_file

        table = not array_files.is_archive(self.path)
        return table and log_file.has_column(self.source(self.path), name)

    def read(self, horizon: float | None = None) -> "Log":
        from returnci.formats.log_file import Reading

        if self.reward_range is None:
            raise InputError(_NO_RANGE, *_RANGE_KEY)
        return self._read(horizon or math.inf, Reading(self.reset_rows))

    def _has_states(self, targeted: bool) -> bool:
        """It also refuses the keys for which this log has no use."""
        from returnci.formats import array_files, log_file

        if arrays := array_files.is_archive(self.path):
            self.refuse_layout(_ARRAYS, "model")
            if targeted:
                problem = "propensities are read only from a table. Export the steps as one."
                raise InputError(problem, "policy")
        states = not arrays and not log_file.lacks_states(self.source(self.path))
        unused = [key for key in ("states", "support", "values") if getattr(self, key) is not None]
        unused += ["rewards"] * (self.rewards == "fixed" and not states)
        if unused and not (states and self.reward_range):
            problem = "this needs `reward_range`, and a table with `state` and `next_state`."
            raise InputError(problem, "model", unused[0])
        return states

    def _read(self, horizon: float, reading: "Reading") -> "Log":
        from returnci.formats.log_file import read_log

        span = Range(*self.reward_range) if self.reward_range else UNBOUNDED
        known = span, self.rewards, self.states, self.support
        return read_log(self.source(self.path), *known, horizon, self.truncation, reading)

    def _summed(self, read: "Log", terms: Terms, states: bool) -> Subject:
        """Without states and a range of rewards there are no confidence sets, only episodes."""
        from returnci.samples import importance
        from returnci.samples.listed import summed
        from returnci.samples.log import episodes
        from returnci.samples.log_subject import check_endings

        try:
            found = episodes(read)
        except NotApplicable as error:
            if terms.rule.kind == "target":
                raise NotApplicable(str(error), "model", "path") from None
            raise InputError(f"{_NO_RANGE} Without it, {error}", *_RANGE_KEY) from None
        if states:
            if len(found.start) == 1:
                raise InputError(f"{_NO_RANGE} This log is one run.", *_RANGE_KEY)
            check_endings(terms, read, found, self.path.name)
        span = read.known.reward_range
        if self.rewards == "terminal":  # The other steps pay 0, whatever the range.
            span = Range(min(span.low, 0), max(span.high, 0))
        make = summed if read.ratio is None else importance.weighted
        return make(found, span, self.path.name, terms, read.notes)


class Returns(Tabular, Kind):
    recorded: ClassVar[bool] = True

    kind: Literal["returns"]
    path: TableFile
    return_range: Span = None
    truncation: Truncation = None
    checkpoint: Annotated[int | None, checked(settings.whole, 0, 2**63)] = None
    num_envs: Annotated[int | None, checked(settings.whole, 1, limits.COUNTED_RUNS)] = None

    def subject(self, terms: Terms, delta: float) -> Subject:
        return self.listed(terms)

    def listed(self, terms: Terms, growing: bool = False) -> Subject:
        """A file that is `growing` may be in the middle of a row, and of several runs."""
        from returnci.formats import array_files
        from returnci.formats.returns_file import read_checkpoint, read_returns, unended

        if not (isinstance(self.path, Path) and array_files.is_archive(self.path)):
            unread = unended(source := self._table(growing))
            found = read_returns(source, self.truncation)
            return self._listed(found, self.path.name, terms, growing, unread)
        self.refuse_layout(_ARRAYS, "model")
        if self.truncation == "cut":
            problem = "an evaluations.npz does not mark the runs that were cut. Remove this key."
            raise InputError(problem, "model", "truncation")
        if growing:
            raise NotApplicable(
                "an evaluations.npz grows by checkpoints, each of which is another policy, so it "
                "cannot be checked sequentially. Certify the saved agent, or leave the flag out."
            )
        return self._listed(*read_checkpoint(self.path, self.checkpoint), terms, growing)

    def groups(self, terms: Terms, column: str, growing: bool) -> dict[str, Subject]:
        from returnci.formats.returns_file import read_groups, unended

        unread = unended(source := self._table(growing))
        return {
            name: self._listed(found, f"{self.path.name}, {column} {name}", terms, growing, unread)
            for name, found in read_groups(source, column, self.truncation).items()
        }

    def _table(self, growing: bool) -> Source:
        if self.checkpoint is not None:
            problem = "only an evaluations.npz has checkpoints. Choose rows with `model.where`."
            raise InputError(problem, "model", "checkpoint")
        return replace(self.source(self.path), growing=growing)

    def _listed(
        self, found: "Recorded", title: str, terms: Terms, growing: bool, unread: bool = False
    ) -> Subject:
        from returnci.samples.listed import Listed

        listed = Listed.of(found, title, terms)
        if growing:
            if not (at_once := self.num_envs or found.at_once):
                raise InputError(_AT_ONCE, "model", "num_envs")
            listed = listed.growing(at_once, unread)
        elif self.num_envs is not None:
            problem = "only `certify --sequential` allows for runs under way. Remove this key."
            raise InputError(problem, "model", "num_envs")
        return listed.within(Range(*self.return_range)) if self.return_range else listed
