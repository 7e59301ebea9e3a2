"""What it takes to repeat a run: the resolved config, versions and input hashes."""

import hashlib
import math
import platform
import sys
from pathlib import Path
from typing import Any

from returnci.config.fields import Section
from returnci.config.schema import Config
from returnci.formats.source import Frame
from returnci.version import __version__


def resolved_config(config: Config, horizon: float) -> dict[str, Any]:
    """The config with its defaults filled in and its paths made absolute."""
    keys = _dump(config) | {"horizon": "inf" if math.isinf(horizon) else horizon}
    keys.pop("discount_rate", None)  # It is there as gamma, and a config cannot have both.
    return {key: keys[key] for key in type(config).model_fields if key in keys}


def _dump(item: Any) -> Any:
    if isinstance(item, Section):
        keys = {key: _dump(value) for key, value in item if value is not None}
        keys = {"kind": keys["kind"], **keys} if "kind" in keys else keys
        return keys["kind"] if list(keys) == ["kind"] else keys
    return str(item) if isinstance(item, Path | Frame) else item


def provenance(config: Config) -> dict[str, Any]:
    libraries = ["numpy", "scipy", *(["gymnasium"] if config.model.kind == "gymnasium" else [])]
    return {
        "versions": {
            "returnci": __version__,
            "python": platform.python_version(),
            **{name: sys.modules[name].__version__ for name in libraries},
        },
        "seed": config.simulation.seed,
        "inputs": {str(path): digest(path) for path in input_files(config)},
    }


def input_files(config: Config) -> list[Path]:
    values = [value for section in (config.model, config.policy) for _, value in section]
    return [value for value in (*values, config.final_reward) if isinstance(value, Path)]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
