"""`returnci fit` and `returnci audit`."""

from pathlib import Path
from typing import Annotated

import typer

from returnci.cli.common import AsJson, ConfigFile, NoPlots, Overrides, print_json, working


def fit(
    config: ConfigFile,
    overrides: Overrides = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to write, in place of outputs/NAME-fit."),
    ] = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Learn low-rank models under each loss, and score them."""
    from returnci.config.fitting import fit_models
    from returnci.config.loading import load
    from returnci.core.results import document
    from returnci.output.files import folder
    from returnci.output.terminal import fits

    with working():
        loaded = load(config, overrides or ())
        target = out or Path("outputs", f"{loaded.config.name}-fit")
        folder.check(target)
        report = fit_models(loaded)
        fits.write(report, target, plots=not no_plots)
    if as_json:
        print_json(document(report))
    else:
        fits.show(report, target)


def audit(
    config: Annotated[
        Path,
        typer.Argument(metavar="CONFIG", help="A config of the environment: a model or a log."),
    ],
    model_config: Annotated[
        Path, typer.Argument(metavar="MODEL_CONFIG", help="A config of the model to audit.")
    ],
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Decide whether a model's interval holds in the environment.

    CONFIG sets gamma, the horizon, delta and the start, and --set changes CONFIG.
    """
    from returnci.config.auditing import audit_model
    from returnci.config.loading import load
    from returnci.core.results import document
    from returnci.output.terminal import audits

    with working():
        result = audit_model(load(config, overrides or ()), load(model_config))
    if as_json:
        print_json(document(result))
    else:
        audits.show(result)
