"""Guaranteed intervals for the return of a single run of a Markov decision process."""
# ruff: noqa: F403, F405

from importlib import import_module
from typing import TYPE_CHECKING, Any

from returnci.core.errors import InputError, NotApplicable
from returnci.version import __version__

if TYPE_CHECKING:
    from returnci.api import *

__all__ = [
    "MDP",
    "Certificate",
    "Compared",
    "ContinuousSystem",
    "Distribution",
    "InputError",
    "Interval",
    "NotApplicable",
    "Optimized",
    "Report",
    "Runs",
    "SampledRadius",
    "Solution",
    "__version__",
    "certify",
    "compare",
    "distribution",
    "interval",
    "mixture",
    "optimize",
    "run",
    "sampled_radius",
    "simulate",
    "solve",
]


def __getattr__(name: str) -> Any:
    """Import numpy and scipy on first use, so that `returnci --help` does not wait for them."""
    if name in __all__:
        return getattr(import_module("returnci.api"), name)
    raise AttributeError(f"module 'returnci' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
