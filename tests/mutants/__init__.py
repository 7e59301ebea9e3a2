"""The payments that the proofs make, each with the test that fails without it.

Every other file in this folder, but for `__main__.py`, is a list called PAYMENTS.
"""

import pkgutil
import re
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parents[2]


@cache
def _texts(pattern):
    return {path.relative_to(ROOT): path.read_text("utf-8") for path in ROOT.glob(pattern)}


@dataclass(frozen=True)
class Payment:
    """It names no file, so that code and tests are free to move."""

    name: str
    before: str  # occurs exactly once in the package
    after: str  # the same text without the payment
    test: str  # the name of exactly one test function

    def sources(self):
        """The file of each occurrence of `before`."""
        files = _texts("returnci/**/*.py").items()
        return [path for path, text in files for _ in range(text.count(self.before))]

    def tests(self):
        """The pytest id of each test of that name."""
        files = _texts("tests/**/test_*.py").items()
        definition = re.compile(rf"^def ({self.test})\(", re.M)
        return [f"{path}::{name}" for path, text in files for name in definition.findall(text)]

    def fault(self):
        """Why this payment cannot be tried, or None."""
        if len(self.sources()) != 1:
            return f"{self.before!r} occurs {len(self.sources())} times in the package"
        if len(self.tests()) != 1:
            return f"{len(self.tests())} tests are called {self.test}"
        return None


def guarded_by(test, *changes):
    """The payments that one test guards, each as (name, before, after)."""
    return [Payment(*change, test) for change in changes]


def payments():
    names = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "__main__"]
    return [each for name in names for each in import_module(f"{__name__}.{name}").PAYMENTS]
