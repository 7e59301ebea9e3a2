"""Opening a user's file."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import limits
from returnci.core.errors import InputError, Key, listing, quote

# What zipfile and numpy raise on a file that is damaged, encrypted, or not theirs.
_DAMAGED = (
    *(ValueError, KeyError, EOFError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def unreadable(path: Path, error: OSError, key: Key) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}. Check the path.", *key)


def read_text(path: Path, *key: str, most: int = limits.CSV_BYTES) -> str:
    """`key` is the config key that named the file, and `most` the limit on its bytes."""
    try:
        if path.is_char_device() or path.stat().st_size > most:
            raise InputError(
                f"{path} is past the limit of {most:,} bytes. Check the path; a large model "
                "belongs in a CSV file, and a larger one in an .npz file.",
                *key,
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error, key) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 "
            '(in a spreadsheet, as "CSV UTF-8").'
        ) from None


def _entries(archive: Any, name: str) -> int:
    """From the array's header, before any memory is set aside for it."""
    with archive.zip.open(f"{name}.npy") as member:
        first = np.lib.format.read_magic(member) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        return math.prod(read(member)[0])


def read_array(path: Path, name: str, section: str, key: str) -> NDArray[Any]:
    """One array of an .npz file, never unpickled. `section` and `key` are where it was named."""
    remedy = "Save arrays of numbers with numpy.savez."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = archive.files
            count = _entries(archive, name) if name in names else 0
            fits = name in names and count <= limits.OUTCOMES
            array = np.asarray(archive[name]) if fits else None
    except OSError as error:
        raise unreadable(path, error, (section, "path")) from None
    except _DAMAGED as error:
        raise InputError(f"{path}: not an .npz file of numbers ({error}). {remedy}") from None
    if count > limits.OUTCOMES:
        raise InputError(
            f"{path}: array {quote(name)} has {count:,} entries, past the limit of "
            f"{limits.OUTCOMES:,}. List only the outcomes that can happen, as a table."
        )
    if array is None:
        raise InputError(
            f"{path} has no array {quote(name)}. Name one of {listing(names)}.", section, key
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: array {quote(name)} does not hold real numbers. {remedy}")
    return array
