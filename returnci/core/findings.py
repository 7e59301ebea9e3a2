"""Notes that have a status, and the one rule for which of them withhold a guarantee.

A finding travels in `notes` with the plain ones. Every result is `Noted`, so none can be made that
holds both a guarantee and evidence against it.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

from returnci.core.errors import NotApplicable

Severity = Literal["withholds", "warns"]
# Evidence against an assumption withholds. A warning may only qualify a headline that is true.
Withholds = Literal[
    "drift",  # the runs differ by their place in the order
    "carried_state",  # something remembers earlier runs, or other copies
    "repeated_runs",  # one run is counted as many
    "random_table",  # the model is one draw of many
    "interrupted",  # the runs were stopped by hand, perhaps for what they showed
    "stray_state",  # a misspelt state may hold rows of the right one
]
# With poor overlap, the log lacks runs of the target policy, which count as misses.
Warns = Literal["approximation", "poor_overlap"]
Kind = Literal[Withholds, Warns]
SEVERITY: Mapping[Kind, Severity] = {
    kind: "warns" if kind in get_args(Warns) else "withholds" for kind in get_args(Kind)
}


class Finding(str):
    """A note with a kind, and the values behind it. It is its own sentence, wherever text goes."""

    kind: Kind
    values: dict[str, Any]

    def __new__(cls, kind: Kind, sentence: str, /, **values: Any) -> Self:
        finding = super().__new__(cls, sentence)
        finding.kind, finding.values = kind, values
        return finding

    def __getnewargs__(self) -> tuple[Kind, str]:  # type: ignore[override]
        return self.kind, str(self)

    @property
    def severity(self) -> Severity:
        return SEVERITY[self.kind]


def among(notes: Iterable[str]) -> tuple[Finding, ...]:
    """Each once, with those that withhold first."""
    found = dict.fromkeys(note for note in notes if isinstance(note, Finding))
    return tuple(sorted(found, key=lambda finding: finding.severity != "withholds"))


def withholding(notes: Iterable[str]) -> tuple[Finding, ...]:
    return tuple(finding for finding in among(notes) if finding.severity == "withholds")


def remarks(notes: Iterable[str]) -> list[str]:
    """The notes that have no status."""
    return [note for note in notes if not isinstance(note, Finding)]


def reworded(note: str, sentence: str) -> str:
    """Other words for a note. Joining or formatting it would give plain text, with no status."""
    return Finding(note.kind, sentence, **note.values) if isinstance(note, Finding) else sentence


def refuse(notes: Iterable[str]) -> None:
    """For an answer that has no form without its guarantee."""
    if against := withholding(notes):
        raise NotApplicable(" ".join(["nothing can be guaranteed.", *against]))


def records(notes: Iterable[str]) -> list[dict[str, Any]]:
    """The key `findings` of the JSON."""
    return [
        {"kind": each.kind, "severity": each.severity, "note": str(each), "values": each.values}
        for each in among(notes)
    ]


def restored(document: Mapping[str, Any]) -> list[str]:
    """The notes of a result that is JSON data, with their status."""
    found = {
        each["note"]: Finding(each["kind"], each["note"], **each["values"])
        for each in document.get("findings", ())
    }
    return [found.get(note, note) for note in document["notes"]]


class Noted:
    """The base of a frozen result with notes. The check runs again on each `replace`."""

    notes: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.withheld:
            for name, value in self._without_guarantee().items():
                object.__setattr__(self, name, value)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those of the notes that have a `kind`, a `severity` and `values`."""
        return among(self.notes)

    @property
    def withheld(self) -> bool:
        """Whether there is evidence against an assumption, so that nothing is guaranteed."""
        return bool(withholding(self.notes))

    def _without_guarantee(self) -> Mapping[str, Any]:
        """The fields to overwrite so that the result claims nothing. By default it is refused."""
        refuse(self.notes)
        return {}
