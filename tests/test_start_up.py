"""A command imports only what it needs."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

from returnci.pipeline import methods

EXAMPLE = Path(__file__).parents[1] / "configs" / "example1.yaml"
LISTING = """
import atexit, sys
from returnci.__main__ import main
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
main()
"""
# Beyond these, import a module inside the function that needs it.
LIBRARIES = {"numpy", "pydantic", "rich", "scipy", "typer", "yaml"}
HEAVY = {"matplotlib", "pandas", "pyarrow", "stormpy", "gymnasium", "h5py", "rich.console"}
OURS = {
    *("core.command_results", "law.augmented_chain", "systems.finite.augmented_subject"),
    *("model.rewards", "law.random_law", "systems.random_rewards"),
    *("api", "checks", "optimizer", "sweep", "output.figures", "pipeline.certify"),
    *("pipeline.compare", "model.rates", "law.rate_law", "formats.rate_file"),
    *("systems.features", "systems.gaussian", "systems.grid", "learning.lowrank"),
    *("samples.log", "samples.listed", "samples.sampled_tails", "samples.simulator"),
    *("formats.array_files", "formats.log_file", "formats.model_checker", "formats.returns_file"),
}


def test_a_plain_run_imports_no_other_family_and_no_heavy_library(tmp_path):
    command = [sys.executable, "-c", LISTING, "run", EXAMPLE, "--no-plots", "--out", tmp_path / "o"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert loaded >= LIBRARIES
    assert loaded & (HEAVY | {f"returnci.{name}" for name in OURS}) == set()
    parts = {name.split(".")[1] for name in loaded if name.startswith("scipy.")}
    assert {part for part in parts if part[0] != "_"} == {"sparse", "version"}


def test_each_file_of_methods_stands_with_the_names_that_it_brings():
    seen = []
    for file, own in methods._FILES.items():
        names = [method.name for method in import_module(f"returnci.{file}").METHODS]
        assert [name for name in names if name not in seen] == list(own)
        seen += own


def test_a_default_method_is_found_from_its_subject_alone():
    for method in methods.records():
        for kind in method.subject if isinstance(method.subject, tuple) else [method.subject]:
            only_if_asked = method.sampled and issubclass(kind, methods.KnownLaw)
            assert only_if_asked or method in methods.records((), kind)
