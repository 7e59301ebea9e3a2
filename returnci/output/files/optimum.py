"""The folder that `optimize` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from returnci.core.optimum_results import Optimized
from returnci.core.results import document
from returnci.output.files import export, folder, page


def write(
    result: Optimized,
    config: Mapping[str, Any],
    provenance: Mapping[str, Any],
    flags: Sequence[str],
    target: Path,
    plots: bool,
) -> None:
    """The resolved config and the command's flags repeat the search."""
    with folder.replacing(target) as into:
        export.write_json(into / "optimized.json", document(result))
        export.write_yaml(into / "config.yaml", config)
        export.write_csv(into / "policy.csv", result.policy.columns())
        if plots:
            from returnci.output.figures import optimum

            optimum.save_all(result, config["name"], into)
            command = " ".join(["returnci optimize config.yaml", *flags])
            page.write_optimum(result, config["name"], command, provenance, into)
