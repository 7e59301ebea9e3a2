"""UMB, the binary format of Storm and PRISM: a tar archive of an index and little-endian arrays."""

import json
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import limits
from returnci.core.errors import InputError, quote
from returnci.formats.files import unreadable
from returnci.formats.storm import unsupported
from returnci.model.outcomes import check_size
from returnci.numerics.segments import Floats, Ints, Mask

DAMAGED = (
    *(OSError, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError),
    *(ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
)
_SIZES = {"bool": 1, "rational": 128}  # in bits; the other types of a variable have 64
_STORM_OWN = "_OutOfBoundsBit"  # a variable that Storm adds to those of the model


@contextmanager
def opened(path: Path, name: str) -> Iterator["Archive"]:
    """`name` is the user's file, for messages. Members are read in memory, never unpacked."""
    try:
        with tarfile.open(path) as tar:
            yield Archive(tar, name)
    except InputError:
        raise
    except DAMAGED as error:
        if isinstance(error, OSError) and error.strerror:
            raise unreadable(path, error, ("model", "path")) from None
        cause = "it is no tar archive" if type(error) is tarfile.ReadError else quote(str(error))
        problem = f"{name} is not a whole UMB file of version 1: {cause}. Export it again."
        raise InputError(problem, "model", "path") from None


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    values: Ints  # by state
    boolean: bool


class Archive:
    """A model with at most one player. Every array is checked against the index."""

    def __init__(self, tar: tarfile.TarFile, name: str) -> None:
        self._tar, self.name = tar, name
        self._members = {each.name.removeprefix("./"): each for each in tar if each.isfile()}
        size = self._members["index.json"].size
        if size > limits.YAML_BYTES:
            raise ValueError(f"its index is past the limit of {limits.YAML_BYTES:,} bytes")
        self._index = json.loads(self._array("index.json", "u1", size).tobytes())
        if self._index["format-version"] != 1:
            raise ValueError(f"it has version {self._index['format-version']}")
        system = self._system = self._index["transition-system"]
        self.continuous = system["time"] != "discrete"
        if self.continuous and (system["time"] != "stochastic" or system["#players"]):
            raise unsupported(name, "a continuous-time model with actions")
        if system.get("#observations"):
            raise unsupported(name, "partially observable (a POMDP)")
        if system["#players"] > 1:
            raise unsupported(name, f"a game of {system['#players']} players")
        if "branch-probability-type" in system:
            self._check_double(system["branch-probability-type"], "probabilities")
        self.count = {part: int(system[f"#{part}"]) for part in ("states", "choices", "branches")}
        check_size(self.count["states"], self.count["branches"], self.count["choices"])

    def _check_double(self, kind: dict[str, Any], what: str) -> None:
        if (kind["type"], kind.get("size", 64)) != ("double", 64):
            raise InputError(
                f"{self.name} stores its {what} as {quote(kind['type'])}. Export it with doubles.",
                *("model", "path"),
            )

    def _array(self, member: str, dtype: str, count: int) -> NDArray[Any]:
        entry = self._members[member]
        if entry.size != count * np.dtype(dtype).itemsize:
            raise ValueError(f"{member} has the wrong size")
        file = self._tar.extractfile(entry)
        assert file is not None  # Only plain files are listed.
        return np.frombuffer(file.read(), dtype)

    def _optional(self, member: str, dtype: str, count: int, default: int = 0) -> NDArray[Any]:
        if member in self._members:
            return self._array(member, dtype, count)
        # An archive that is cut short between two members lacks the rest, and its closing block.
        self._tar.fileobj.seek(self._tar.offset)
        if self._tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"it ends before {member}")
        return np.full(count, default, dtype)

    def _bits(self, member: str) -> Mask:
        states = self.count["states"]
        packed = self._optional(member, "u1", (states + 63) // 64 * 8)
        return np.unpackbits(packed, count=states, bitorder="little").astype(bool)

    def _first(self, member: str, groups: int, entries: int) -> Ints:
        """Where each group begins. The member may be left out if each has one entry."""
        first = np.arange(groups + 1)
        if member in self._members:
            first = self._array(member, "<i8", groups + 1)
        if first[0] != 0 or first[-1] != entries or (first[1:] < first[:-1]).any():
            raise ValueError(f"{member} is out of order")
        return first

    def structure(self, rates: bool = False) -> tuple[Ints, Ints, Ints, Floats]:
        """Each state's first choice, each choice's first branch, and the targets and chances.

        Among `rates`, a command at rate 0 is a choice with no branch.
        """
        states, choices, branches = self.count.values()
        target = self._optional("branch-to-target.bin", "<i8", branches)
        if target.min() < 0 or target.max() >= states:
            raise ValueError("a branch leads to no state")
        first_choice = self._first("state-to-choices.bin", states, choices)
        first_branch = self._first("choice-to-branches.bin", choices, branches)
        if self._system["#players"] == 0 and np.diff(first_choice).max() > 1:
            raise ValueError("a state of a Markov chain has several choices")
        if not (rates or np.diff(first_branch).all()):
            raise ValueError("a choice has no branch")
        chance = self._optional("branch-to-probability.bin", "<f8", branches, default=1)
        return first_choice, first_branch, target, chance

    def exit_rates(self) -> Floats:
        """By state. A CTMC's chances are those of its jumps, given that it makes one."""
        self._check_double(self._system["exit-rate-type"], "rates")
        return self._array("state-to-exit-rate.bin", "<f8", self.count["states"])

    def initial(self) -> Mask:
        return self._bits("state-is-initial.bin")

    def names(self, group: str) -> dict[str, str]:
        """The `aps` or `rewards`: from the name that a user knows to the one in the archive."""
        entries = self._index.get("annotations", {}).get(group, {})
        return {entry.get("alias", key): key for key, entry in entries.items()}

    def label(self, name: str) -> Mask:
        return self._bits(f"annotations/aps/{self.names('aps')[name]}/states/values.bin")

    def rewards(self, name: str) -> dict[str, Floats]:
        """Those of `states`, `choices` and `branches` that the structure has."""
        key = self.names("rewards")[name]
        entry = self._index["annotations"]["rewards"][key]
        self._check_double(entry["type"], "rewards")
        folder = f"annotations/rewards/{key}"
        if any("probabilit" in field for field in entry):
            problem = f"{self.name} gives {quote(name)} a distribution. Put rewards on branches."
            raise InputError(problem, "model", "reward")
        return {
            part: self._optional(f"{folder}/{part}/values.bin", "<f8", self.count[part])
            for part in entry["applies-to"]
        }

    def actions(self) -> tuple[list[str], Ints]:
        """The names of the actions, of which one may be empty, and that of each choice."""
        count, choices = self._system.get("#choice-actions"), self.count["choices"]
        strings = self._members.get("actions/choices/strings.bin")
        if not count or strings is None or max(strings.size, count) > limits.OUTCOMES:
            return [""], np.zeros(choices, dtype=np.intp)
        text = self._array("actions/choices/strings.bin", "u1", strings.size).tobytes()
        first = self._first("actions/choices/string-mapping.bin", count, len(text))
        names = [text[begin:end].decode() for begin, end in pairwise(first.tolist())]
        codes = self._optional("actions/choices/values.bin", "<u4", choices).astype(np.intp)
        if codes.max() >= count:
            raise ValueError("a choice has no action")
        return names, codes

    def variables(self) -> list[Variable]:
        """Those that are whole numbers or Booleans, or none unless they tell the states apart."""
        classes = self._index.get("valuations", {}).get("states", {}).get("classes", [])
        fields = classes[0]["variables"] if len(classes) == 1 else []
        sizes = [_size(field) for field in fields]
        states, width = self.count["states"], sum(sizes) // 8
        if not 0 < states * width <= limits.CSV_BYTES:
            return []
        naming = [_names_states(field) for field in fields]
        packed = self._array("valuations/states/valuations.bin", "u1", states * width)
        packed = packed.reshape(states, width)
        kept = packed & np.packbits(np.repeat(naming, sizes), bitorder="little")
        if len(np.unique(kept.view(f"V{width}"))) < states:
            return []
        begins = np.cumsum([0, *sizes]).tolist()
        return [
            Variable(field["name"], _unpacked(packed, at, field), field["type"]["type"] == "bool")
            for field, at in compress(zip(fields, begins, strict=False), naming)
        ]


def _names_states(field: dict[str, Any]) -> bool:
    if "padding" in field or field.get("is-optional") or field["name"] == _STORM_OWN:
        return False
    return field["type"]["type"] in ("bool", "int", "uint") and _size(field) <= 64


def _size(field: dict[str, Any]) -> int:
    """In bits, with the one that says whether an optional value is there."""
    if "padding" in field:
        return int(field["padding"])
    size = field["type"].get("size", _SIZES.get(field["type"]["type"], 64))
    return int(size) + bool(field.get("is-optional"))


def _unpacked(packed: NDArray[np.uint8], begin: int, field: dict[str, Any]) -> Ints:
    size, values = _size(field), np.zeros(len(packed), dtype=np.int64)
    for bit in range(size):
        byte, place = divmod(begin + bit, 8)
        values |= (packed[:, byte] >> place & 1).astype(np.int64) << bit
    if field["type"]["type"] == "bool":
        return np.minimum(values.view(np.uint64), 1).astype(np.int8)
    if field["type"]["type"] == "int":  # Two's complement.
        values = values << (64 - size) >> (64 - size)
    values += int(field.get("offset", 0))
    return values.astype(np.min_scalar_type(-1 - int(np.abs(values).max())))
