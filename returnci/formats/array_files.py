"""Named arrays, in an .npz or an HDF5 file: a model, a linear MDP or a Minari dataset."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from returnci.core import limits
from returnci.core.errors import InputError, listing, quote
from returnci.formats import files
from returnci.formats.source import MODEL
from returnci.model.mdp import MDP
from returnci.systems.features import LinearModel
from returnci.systems.finite.model import Model

SUFFIXES = (".npz", ".h5", ".hdf5")
_MAIN, _METADATA = "main_data.hdf5", "metadata.json"
_PER_STEP = ("rewards", "terminations", "truncations")
# Signed features can leave a probability this far below 0 by rounding. Such an entry is read as 0,
# and a lower one is refused. It also spares a note on a norm that is 1 but for rounding.
_ROUNDING = 1e-9


def is_archive(path: object) -> bool:
    return isinstance(path, Path) and (path.suffix.lower() in SUFFIXES or path.name == _METADATA)


def minari(path: Path) -> Path:
    """The file that stands for a Minari dataset, given its folder. Any other path is kept."""
    places = (folder / name for folder in (path / "data", path) for name in (_MAIN, _METADATA))
    return next(filter(Path.is_file, places), path) if path.is_dir() else path


def is_minari(path: Path) -> bool:
    return path.name == _METADATA or "episode_0" in names(path)


def names(path: Path) -> set[str]:
    with _opened(path, MODEL) as file:
        return set(file)


def read_array(path: Path, name: str, section: str = "model", key: str = "path") -> NDArray[Any]:
    """One array, never unpickled. `section` and `key` are where it was named."""
    with _opened(path, (section, "path")) as file:
        if name not in file:
            problem = f"{path} has no array {quote(name)}. Name one of {listing(file)}."
            raise InputError(problem, section, key)
        if not _is_hdf5(path):  # Its size, before it takes any memory.
            with file.zip.open(f"{name}.npy") as member:
                npy, first = np.lib.format, np.lib.format.read_magic(member) == (1, 0)
                header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
                _check_entries(path, name, math.prod(header(member)[0]))
        return _numbers(path, name, file[name])


def minari_steps(path: Path) -> dict[str, NDArray[Any]]:
    """Each step's reward, flags and episode, in the order of collection."""
    found = _episodes(path)
    if not found or any(len(set(map(len, each))) > 1 for each in found):
        raise InputError(f"{path}: the dataset is empty or damaged. Collect it again.")
    columns = dict(zip(_PER_STEP, map(np.concatenate, zip(*found, strict=True)), strict=True))
    return columns | {"episode": np.repeat(np.arange(len(found)), [len(x[0]) for x in found])}


def _episodes(path: Path) -> list[list[NDArray[Any]]]:
    if path.name != _METADATA:
        with _opened(path, MODEL) as file:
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
        raise InputError(
            f"{path}: array {quote(name)} does not hold real numbers. "
            "Save arrays of numbers, as numpy.savez does."
        )
    _check_entries(path, name, stored.size)
    return np.asarray(stored)


def _check_entries(path: Path, name: str, count: int) -> None:
    if count > limits.OUTCOMES:
        raise InputError(
            f"{path}: array {quote(name)} has {count:,} entries, past the limit of "
            f"{limits.OUTCOMES:,}. For a model, list only the outcomes that can happen, as a table."
        )


def _is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5")


@contextmanager
def _opened(path: Path, key: tuple[str, ...]) -> Iterator[Any]:
    try:
        with path.open("rb") as raw:
            hdf5 = _extra("h5py", "hdf5", path) if _is_hdf5(path) else None
            with hdf5.File(path, "r") if hdf5 else NpzFile(raw, allow_pickle=False) as file:
                yield file
    except InputError:
        raise
    except (OSError, *files.DAMAGED) as error:
        if _is_hdf5(path):
            problem = f"cannot read {path} as HDF5: {error}. Check the file."
            raise InputError(problem, *key) from None
        if isinstance(error, OSError):
            raise files.unreadable(path, error, key) from None
        problem = f"{path}: not an .npz file of numbers ({error})"
        raise InputError(f"{problem}. Save arrays of numbers with numpy.savez.") from None


def _extra(module: str, extra: str, path: Path) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'reading {path} needs {module}. In a clone of returnci, run: pip install ".[{extra}]"',
            *MODEL,
        ) from None


def read_linear_mdp(path: Path, start: Any) -> Model:
    """From the arrays phi, mu and theta."""
    phi, mu, theta = (read_array(path, n).astype(float) for n in ("phi", "mu", "theta"))
    fitting = (*phi.shape[2:], *phi.shape[:1]), phi.shape[2:]
    if phi.ndim != 3 or not phi.size or (mu.shape, theta.shape) != fitting:
        raise InputError(
            f"{path}: phi, mu and theta have shapes {phi.shape}, {mu.shape} and {theta.shape}. "
            "Give (states, actions, d), (d, states) and (d,)."
        )
    if not all((np.abs(array) <= limits.REWARD).all() for array in (phi, mu, theta)):
        raise InputError(f"{path}: phi, mu and theta must hold finite numbers. Check them.")
    if (count := phi.shape[0] ** 2 * phi.shape[1]) > limits.GRID_OUTCOMES:
        raise InputError(
            f"{path}: the model has {count:,} transitions, past the limit of "
            f"{limits.GRID_OUTCOMES:,}. Use fewer states, or `returnci.sampled_radius`."
        )
    transitions = phi @ mu
    transitions[(transitions < 0) & (transitions > -_ROUNDING)] = 0
    remedy = "Each phi[s, a] @ mu must be a distribution over the next states."
    if len(empty := np.argwhere(~transitions.any(axis=2))):
        raise InputError(
            f"{path}: state {empty[0, 0]}, action {empty[0, 1]} leads nowhere. {remedy}"
        )
    try:
        mdp = MDP.from_arrays(transitions, phi @ theta, layout="sas", start=start)
    except InputError as error:
        if error.key:
            raise
        raise InputError(f"{path}: {str(error).split('. ')[0]}. {remedy}") from None
    notes: tuple[str, ...] = ()
    if (longest := float(np.linalg.norm(phi, axis=2).max())) > 1 + _ROUNDING:
        notes = (
            f"A feature vector has norm {longest:.6g}, above the 1 that the paper assumes. "
            "The intervals hold all the same, since they use the features as they are.",
        )
    return LinearModel(mdp, path.name, notes=notes, phi=phi, mu=mu, theta=theta)
