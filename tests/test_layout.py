"""Imports point one way, and the numerical code needs only numpy and scipy."""

import ast
from pathlib import Path

import pytest

import returnci

PACKAGE = Path(returnci.__file__).parent
ORDER = [
    *("version", "errors", "limits", "progress", "settings", "results", "fit_results"),
    *("mdp", "law", "continuous", "bounds", "data", "learning", "sources"),
    *("config", "experiments", "output", "api", "cli", "__init__", "__main__"),
]
HEAVY = {"pydantic", "rich", "typer", "matplotlib", "yaml"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imported_by(layer):
    paths = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]
    assert paths
    return [(path.name, parts) for path in paths for parts in imports(path)]


def test_every_module_has_its_place():
    assert {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    } == set(ORDER)


@pytest.mark.parametrize("layer", ORDER)
def test_imports_point_upward(layer):
    allowed = ["__version__", *ORDER[: ORDER.index(layer) + 1]]
    ours = [(name, parts[1]) for name, parts in imported_by(layer) if parts[0] == "returnci"]
    assert [each for each in ours if each[1] not in allowed] == []


@pytest.mark.parametrize("layer", ORDER[: ORDER.index("config")])
def test_the_numerical_code_is_light(layer):
    assert [each for each in imported_by(layer) if each[1][0] in HEAVY] == []


def test_output_sees_only_results():
    ours = {parts[1] for _, parts in imported_by("output") if parts[0] == "returnci"}
    assert ours <= {"output", *ORDER[: ORDER.index("mdp")]}


def test_the_package_is_typed():
    assert (PACKAGE / "py.typed").exists()
