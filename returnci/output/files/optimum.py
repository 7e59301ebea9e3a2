"""The folder that `optimize` writes."""

from pathlib import Path

from returnci.core.optimum_results import Optimized
from returnci.core.results import document
from returnci.output.files import export, folder


def write(result: Optimized, name: str, target: Path, plots: bool) -> None:
    with folder.replacing(target) as into:
        export.write_json(into / "optimized.json", document(result))
        export.write_csv(into / "policy.csv", result.policy.columns())
        if plots:
            from returnci.output.figures import optimum

            optimum.save_all(result, name, into)
