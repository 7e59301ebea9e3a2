"""Starter configs with their sample files. Nothing that exists is overwritten."""

import csv
import io
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from returnci.core.errors import InputError, unwritable

SCHEMA = "returnci.schema.json"


def _template(name: str) -> bytes:
    return files("returnci.examples").joinpath("templates", name).read_bytes()


def _npz(**arrays: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _arrays() -> bytes:
    stay, move = [[0.9, 0.1], [0.2, 0.8]], [[0.3, 0.7], [0.6, 0.4]]
    return _npz(P=np.stack([stay, move], axis=1), R=[[0, -1], [2, 1]])


def _linear_mdp() -> bytes:
    share = np.linspace(0.1, 0.9, 8).reshape(4, 2, 1)
    mu = [[0.6, 0.3, 0.1, 0], [0, 0.1, 0.3, 0.6]]
    return _npz(phi=np.dstack([share, 1 - share]), mu=mu, theta=[-1, 1])


def _log() -> bytes:
    """One long run of the sample table, whose first action in each state is taken."""
    rows = list(csv.DictReader(_template("table.csv").decode().splitlines()))
    policy, rng = {row["state"]: row["action"] for row in rows[::-1]}, np.random.default_rng(0)
    lines, state = ["state,action,reward,next_state"], "good"
    for _ in range(10_000):
        outcomes = [row for row in rows if (row["state"], row["action"]) == (state, policy[state])]
        row = outcomes[rng.choice(len(outcomes), p=[float(o["probability"]) for o in outcomes])]
        lines.append(f"{state},{row['action']},{row['reward']},{row['next_state']}")
        state = row["next_state"]
    return "\n".join([*lines, ""]).encode()


def _returns() -> bytes:
    returns = np.random.default_rng(0).normal(100, 15, 200)
    return "\n".join(["return", *(f"{each:.2f}" for each in returns), ""]).encode()


def _loans() -> bytes:
    rng = np.random.default_rng(0)
    grades, sizes = rng.choice([*"ABC"], 150, p=[0.4, 0.4, 0.2]), rng.lognormal(11, 0.7, 150)
    rows = (f"{grade},{size:.0f}" for grade, size in zip(grades, sizes, strict=True))
    return "\n".join(["start,exposure", *rows, ""]).encode()


# Each template's command, and its sample files.
TEMPLATES: dict[str, tuple[str, dict[str, Callable[[], bytes]]]] = {
    "table": ("run", {"table.csv": lambda: _template("table.csv")}),
    "fleet": ("optimize", {"fleet.csv": lambda: _template("fleet.csv")}),
    "inventory": ("run", {"inventory.csv": lambda: _template("inventory.csv")}),
    "cohort": ("run", {"cohort.csv": lambda: _template("cohort.csv")}),
    "downtime": ("run", {"downtime.csv": lambda: _template("downtime.csv")}),
    "claims": ("run", {"claims.csv": lambda: _template("claims.csv")}),
    "portfolio": ("run", {"grades.csv": lambda: _template("grades.csv"), "loans.csv": _loans}),
    "prism": ("run", {"upload.nm": lambda: _template("upload.nm")}),
    "arrays": ("run", {"arrays.npz": _arrays}),
    "gymnasium": ("run", {}),
    "linear_gaussian": ("run", {}),
    "linear_mdp": ("run", {"linear_mdp.npz": _linear_mdp}),
    "log": ("run", {"log.csv": _log}),
    "returns": ("run", {"returns.csv": _returns}),
    "evaluation": ("certify", {"monitor.csv": lambda: _template("monitor.csv")}),
    "gate": ("certify", {"agent.py": lambda: _template("agent.py.txt")}),
    "strategies": (
        "compare",
        {name: partial(_template, name) for name in ("usual.yaml", "strategies.csv")},
    ),
    "fit": ("fit", {}),
    "sweep": ("sweep", {}),
}
# The limit that the sample of each template for `certify` is held to.
LIMITS = {"evaluation": 100, "gate": 195}


def write(template: str, folder: Path, schema: str) -> list[Path]:
    """The config comes first. All the files are written, or none."""
    config = f"# yaml-language-server: $schema={SCHEMA}\n".encode() + _template(f"{template}.yaml")
    samples = {name: make() for name, make in TEMPLATES[template][1].items()}
    contents, written = {f"{template}.yaml": config, **samples}, []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / SCHEMA).exists():
            contents[SCHEMA] = schema.encode()
        for name, content in contents.items():
            with (folder / name).open("xb") as file:
                written.append(folder / name)
                file.write(content)
    except OSError as error:
        for path in written:
            path.unlink()
        if isinstance(error, FileExistsError) and folder.is_dir():
            raise InputError(
                f"{error.filename} exists, and is left as it is. Move it, or choose another "
                "folder with --out."
            ) from None
        raise unwritable(folder, error.strerror or str(error)) from None
    return written
