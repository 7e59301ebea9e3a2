"""A config's subject, asked the config's question. Errors get the file and line of their key."""

from collections.abc import Sequence
from dataclasses import replace

from returnci.config import record
from returnci.config.loading import Loaded
from returnci.core.results import Certificate, RadiusTable, Report
from returnci.pipeline import radius_table
from returnci.pipeline.certify import certificate
from returnci.pipeline.report import report


def run(loaded: Loaded, *, tables: bool = False, figures: bool = False) -> Report:
    config = loaded.config
    with loaded.origin.locating():
        subject = config.subject()
        resolved = record.resolved_config(config, subject.horizon)
        provenance = record.provenance(config)
        return report(
            subject, config.question, resolved, provenance, tables=tables, figures=figures
        )


def certify(loaded: Loaded, at_least: float | None, at_most: float | None) -> Certificate:
    with loaded.origin.locating():
        return certificate(loaded.config.subject(), loaded.config.question, at_least, at_most)


def radii(loaded: Loaded, horizons: Sequence[float]) -> RadiusTable:
    """The config's own horizon plays no part, so the subject is built at the first of these."""
    config = loaded.config
    with loaded.origin.locating():
        subject = config.model.subject(replace(config.terms(), horizon=horizons[0]), config.delta)
        return radius_table.of_subject(subject, config.question, horizons)
