"""Named arrays, in an .npz or an HDF5 file, and the episodes of a Minari dataset."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from returnci.core import limits
from returnci.core.errors import InputError, quote
from returnci.formats import files

SUFFIXES = (".npz", ".h5", ".hdf5")
_KEY = ("model", "path")
_MAIN, _METADATA = "main_data.hdf5", "metadata.json"
_PER_STEP = ("rewards", "terminations", "truncations")


def is_archive(path: object) -> bool:
    return isinstance(path, Path) and (path.suffix.lower() in SUFFIXES or path.name == _METADATA)


def minari(path: Path) -> Path:
    """The file that stands for a Minari dataset, given its folder. Any other path is kept."""
    places = (folder / name for folder in (path / "data", path) for name in (_MAIN, _METADATA))
    return next(filter(Path.is_file, places), path) if path.is_dir() else path


def is_minari(path: Path) -> bool:
    return path.name == _METADATA or "episode_0" in names(path)


def names(path: Path) -> set[str]:
    if path.suffix.lower() != ".npz":
        with _hdf5(path) as file:
            return set(file)
    try:
        with zipfile.ZipFile(path) as archive:
            return {name.removesuffix(".npy") for name in archive.namelist()}
    except OSError as error:
        raise files.unreadable(path, error, _KEY) from None
    except files.DAMAGED as error:
        raise InputError(f"{path}: not an .npz file ({error}). Save it with numpy.savez.") from None


def array(path: Path, name: str) -> NDArray[Any]:
    if path.suffix.lower() == ".npz":
        return files.read_array(path, name, *_KEY)
    with _hdf5(path) as file:
        return _numbers(path, name, file[name])


def episodes(path: Path) -> list[list[NDArray[Any]]]:
    """Each episode's rewards, terminations and truncations, in the order of collection."""
    if path.name != _METADATA:
        with _hdf5(path) as file:
            groups = (file[f"episode_{number}"] for number in range(len(file)))
            return [[_numbers(path, name, each[name]) for name in _PER_STEP] for each in groups]
    library = _extra("minari", "minari", path)
    try:
        found = library.MinariDataset(path.parent).iterate_episodes()
        return [[_numbers(path, name, getattr(each, name)) for name in _PER_STEP] for each in found]
    except Exception as error:  # Minari checks its files with assertions, among other means.
        raise InputError(
            f"{path.parent}: Minari cannot read this dataset ({type(error).__name__}: {error}). "
            "Check the folder. A sweep takes only a dataset that is stored as HDF5."
        ) from None


def _numbers(path: Path, name: str, stored: Any) -> NDArray[Any]:
    if not hasattr(stored, "dtype") or stored.dtype.kind not in "biuf":
        raise InputError(f"{path}: {quote(name)} is not an array of real numbers. Save it as one.")
    if stored.size > limits.OUTCOMES:
        raise InputError(f"{path}: {quote(name)} is past the limit of {limits.OUTCOMES:,} entries.")
    return np.asarray(stored)


@contextmanager
def _hdf5(path: Path) -> Iterator[Any]:
    library = _extra("h5py", "hdf5", path)
    try:
        with library.File(path, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise InputError(f"cannot read {path} as HDF5: {error}. Check the file.", *_KEY) from None


def _extra(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'reading {path} needs {module}. In a clone of returnci, run: pip install ".[{extra}]"',
            *_KEY,
        ) from None
