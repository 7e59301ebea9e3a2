"""`run`: each family of models has its own way from a config to a report."""

from returnci.config.loading import Loaded
from returnci.experiments import data, finite
from returnci.results import Report

_FAMILIES = {"finite": finite.report, "log": data.report, "returns": data.report}


def run_experiment(loaded: Loaded, *, tables: bool = False, figures: bool = False) -> Report:
    """`tables` and `figures` add details for the run folder. They change no result."""
    with loaded.origin.locating():
        return _FAMILIES[loaded.config.model.family](loaded.config, tables, figures)
