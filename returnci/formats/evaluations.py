"""One checkpoint's returns, from the evaluations.npz of Stable-Baselines3's `EvalCallback`."""

from pathlib import Path

import numpy as np

from returnci.core import limits
from returnci.core.errors import InputError, listing
from returnci.formats import archives
from returnci.numerics.segments import Floats


def read_checkpoint(path: Path, checkpoint: int | None) -> tuple[Floats, str, tuple[str, ...]]:
    """The returns, a title and notes. Each row is another policy, so rows are never pooled."""
    results, steps = (archives.array(path, name) for name in ("results", "timesteps"))
    if results.ndim != 2 or results.size == 0 or steps.shape != results.shape[:1]:
        raise InputError(
            f"{path}: `results` has the shape {results.shape}, and `timesteps` {steps.shape}. "
            "Give a row of returns for each timestep, as EvalCallback writes them."
        )
    rows = np.arange(len(steps)) if checkpoint is None else np.flatnonzero(steps == checkpoint)
    if len(rows) == 0:
        problem = f"{path.name} has no such timestep. Use one of {listing(steps[::-1].tolist())}."
        raise InputError(problem, "model", "checkpoint")
    returns, step = results[rows[-1]].astype(float), steps[rows[-1]]
    if (wrong := ~(np.abs(returns) <= limits.REWARD)).any():
        raise InputError(
            f"{path}: run {wrong.argmax() + 1:,} at timestep {step:,} returned "
            f"{returns[wrong][0]}. Fix the environment, and evaluate again."
        )
    note = (
        f"Only {'the last' if checkpoint is None else 'one'} of the {len(steps):,} checkpoints was "
        "read; `model.checkpoint` names another by its timestep. One that was picked for these "
        "very returns, as best_model.zip is, needs fresh runs."
    )
    return returns, f"{path.name} at timestep {step:,}", (note,) if len(steps) > 1 else ()
