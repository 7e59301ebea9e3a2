"""`run`: each family of models has its own way from a config to a report."""

from returnci.config.loading import Loaded
from returnci.core.results import Report
from returnci.pipeline import report
from returnci.samples import log_subject
from returnci.systems.gaussian import regulator

_FAMILIES = {
    "finite": report.report,
    "gaussian": regulator.report,
    "log": log_subject.report,
    "returns": log_subject.report,
}


def run_experiment(loaded: Loaded, *, tables: bool = False, figures: bool = False) -> Report:
    """`tables` and `figures` add details for the run folder. They change no result."""
    with loaded.origin.locating():
        return _FAMILIES[loaded.config.model.family](loaded.config, tables, figures)
