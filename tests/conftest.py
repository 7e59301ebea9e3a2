import gc
import json
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from returnci.__main__ import _keep_freed_memory
from returnci.cli.main import app

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# As in the command itself: with so many modules loaded, frequent collections are slow, and so
# is fetching the pages of each large array again.
gc.set_threshold(100_000)
_keep_freed_memory()


class Command:
    """The command, run in an empty folder. An exception that escapes it fails the test."""

    def __call__(self, *arguments, code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *arguments, code=0):
        return json.loads(self(*arguments, "--json", code=code).stdout)

    def error(self, *arguments):
        """The message of a command that must be refused."""
        result = self(*arguments, code=2)
        assert result.stdout == ""
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()


@pytest.fixture
def in_a_thread(monkeypatch):
    """One thread stands in for the worker processes of a sweep."""

    @contextmanager
    def thread(count):
        with ThreadPoolExecutor(1) as executor:
            yield SimpleNamespace(
                submit=executor.submit,
                death=BrokenExecutor,
                capacity=lambda: 1,
                recover=lambda: None,
            )

    monkeypatch.setattr("returnci.sweep.pools.processes", thread)


@pytest.fixture(scope="session")
def configs():
    return Path(__file__).parents[1] / "configs"
