"""What it takes to repeat a run: the resolved config, versions and input hashes."""

import hashlib
import math
import platform
import sys
from pathlib import Path
from typing import Any

from returnci.config.fields import Section
from returnci.experiments.study import Study
from returnci.version import __version__


def resolved_config(study: Study) -> dict[str, Any]:
    """The config with its defaults filled in and its paths made absolute."""
    horizon = study.setting.horizon
    config = _dump(study.config)
    config["horizon"] = "inf" if math.isinf(horizon) else horizon
    return {key: config[key] for key in type(study.config).model_fields if key in config}


def _dump(item: Any) -> Any:
    if isinstance(item, Section):
        keys = {key: _dump(value) for key, value in item if value is not None}
        return keys["kind"] if list(keys) == ["kind"] else keys
    return str(item) if isinstance(item, Path) else item


def provenance(study: Study) -> dict[str, Any]:
    config = study.config
    libraries = ["numpy", "scipy", *(["gymnasium"] if config.model.kind == "gymnasium" else [])]
    paths = [getattr(section, "path", None) for section in (config.model, config.policy)]
    return {
        "versions": {
            "returnci": __version__,
            "python": platform.python_version(),
            **{name: sys.modules[name].__version__ for name in libraries},
        },
        "seed": config.simulation.seed,
        "inputs": {str(path): _digest(path) for path in paths if path is not None},
    }


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
