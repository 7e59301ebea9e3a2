"""Opening a user's file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.errors import InputError, Key, listing, quote


def unreadable(path: Path, error: OSError, key: Key) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}. Check the path.", *key)


def read_text(path: Path, *key: str) -> str:
    """`key` is the config key that named the file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error, key) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8 "
            '(in a spreadsheet, as "CSV UTF-8").'
        ) from None


def read_array(path: Path, name: str, section: str, key: str) -> NDArray[Any]:
    """One array of an .npz file, never unpickled. `section` and `key` are where it was named."""
    remedy = "Save arrays of numbers with numpy.savez."
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = archive.files
            array = np.asarray(archive[name]) if name in names else None
    except OSError as error:
        raise unreadable(path, error, (section, "path")) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: not an .npz file of numbers ({error}). {remedy}") from None
    if array is None:
        raise InputError(
            f"{path} has no array {quote(name)}. Name one of {listing(names)}.", section, key
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: array {quote(name)} does not hold real numbers. {remedy}")
    return array
