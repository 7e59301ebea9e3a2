"""The `monitor` command."""

from pathlib import Path
from typing import Annotated

import typer

from returnci.cli.common import AsJson, ConfigFile, NoPlots, Out, Overrides, print_json, working


def monitor(
    config: ConfigFile,
    log: Annotated[
        Path, typer.Argument(metavar="LOG", help="One run, as a CSV: state, reward, next_state.")
    ],
    overrides: Overrides = None,
    out: Out = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Check a real run against the band that the model promises.

    The exit code is 3 if the run left the band, or did something that the model rules out.
    """
    from returnci.config.loading import load
    from returnci.config.monitoring import monitor_run
    from returnci.core.results import document
    from returnci.output.files import folder
    from returnci.output.terminal import alarms as output

    with working():
        loaded = load(config, overrides or ())
        target = out or Path("outputs", f"{loaded.config.name}-monitor")
        folder.check(target)
        result = monitor_run(loaded, log)
        output.write(result, loaded.config.name, target, plots=not no_plots)
    if as_json:
        print_json(document(result))
    else:
        output.show(result, target)
    raise typer.Exit(3 if result.alarm else 0)
