"""Opening a user's file."""

import gzip
import io
import math
import re
import tokenize
import zipfile
import zlib
from pathlib import Path

from returnci.core import limits
from returnci.core.errors import InputError, Key

# What zipfile and numpy raise on a file that is damaged, encrypted, or not theirs.
DAMAGED = (
    *(ValueError, KeyError, EOFError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)
WORKBOOK, PARQUET, NPZ = "a workbook", "a Parquet file", "an .npz file of numpy arrays"
_GZIP = b"\x1f\x8b"
_FORMATS = {
    rb"\xd0\xcf\x11\xe0": WORKBOOK,
    rb"PAR1[\x00-\x1f]": PARQUET,
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "an .npy file of one numpy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"ARROW1\x00": "an Arrow or Feather file",
    rb"SQLite format 3\x00": "an SQLite database",
    rb"MATLAB \d\.\d MAT-file": "a MATLAB file",
    rb"RD[XA]\d\n|X\n\x00\x00\x00": "an R data file",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"BZh\d1AY": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a Zstandard archive",
    rb"(?s).{257}ustar[ \x00]+0*\x00": "a tar archive",
    rb'\s*\[?\s*\{\s*"': "a JSON file",
    rb"(?i)\s*<(\?xml|!doctype html|html)": "an XML or HTML file",
}
# What spreadsheets save, in order of preference: nearly any bytes are valid Windows-1252.
_ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}


def unreadable(path: Path, error: OSError, key: Key) -> InputError:
    return InputError(f"cannot read {path}: {error.strerror}. Check the path.", *key)


def too_large(source: object, most: int) -> InputError:
    return InputError(
        f"{source} unpacks to more than the limit of {most:,} bytes. Check the path, or leave out "
        "the columns or rows that are not needed."
    )


def read_bytes(path: Path, *key: str, most: int | None = None) -> bytes:
    """Unpacked, if they are gzip. `key` is the config key that named the file."""
    most = most or limits.CSV_BYTES
    try:
        if path.is_char_device() or path.stat().st_size > most:
            raise InputError(
                f"{path} is past the limit of {most:,} bytes. Check the path; a large model "
                "belongs in a CSV file, and a larger one in an .npz file.",
                *key,
            )
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error, key) from None
    if not data.startswith(_GZIP):
        return data
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            if stream.seek(most + 1) > most:  # This keeps nothing in memory.
                raise too_large(path, most)
        return gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is damaged ({error}). Write it again.") from None


def whole_lines(data: bytes) -> bytes:
    """Text up to its last line end. In UTF-16, a zero byte follows that."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    return data[: end + data.startswith(b"\xff\xfe")] if end else data


def format_of(data: bytes) -> str | None:
    """What a file is, by its first bytes. None for text."""
    if data.startswith(b"PK\x03\x04"):
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = archive.namelist()
        except DAMAGED:
            return "a damaged zip archive or workbook"
        if any(name.startswith("xl/") or name == "content.xml" for name in names):
            return WORKBOOK
        return NPZ if all(name.endswith(".npy") for name in names) else "a zip archive"
    return next((name for mark, name in _FORMATS.items() if re.match(mark, data)), None)


def encoding_of(path: Path, data: bytes) -> tuple[str, tuple[str, ...]]:
    """The codec that reads the text, and a note if it is not UTF-8."""
    from charset_normalizer import from_bytes

    # With no threshold, no text is turned down for looking odd, as tables of symbols do.
    readings = from_bytes(
        data, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False
    )
    for name, known_as in _ENCODINGS.items():
        if any(name in each.could_be_from_charset and "\0" not in str(each) for each in readings):
            note = f"{path.name} is not UTF-8, and was read as {known_as}."
            return ("utf_8_sig", ()) if name == "utf_8" else (name, (note,))
    raise InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Check the path, or save the "
        'file as UTF-8 (in a spreadsheet, as "CSV UTF-8").'
    )


def read_text(path: Path, *key: str, most: int | None = None) -> str:
    """`key` is the config key that named the file, and `most` the limit on its bytes."""
    data = read_bytes(path, *key, most=most)
    return io.TextIOWrapper(io.BytesIO(data), encoding_of(path, data)[0]).read()


def monitor_files(path: object) -> list[Path]:
    """The Monitor files in a folder, one for each copy of an environment."""
    return sorted(path.glob("*monitor.csv")) if isinstance(path, Path) and path.is_dir() else []
