"""`returnci init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from returnci.cli.common import working
from returnci.core import settings


def init(
    template: Annotated[
        str,
        typer.Argument(metavar="TEMPLATE", help="The kind of input."),
    ] = "table",
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")] = Path(),
) -> None:
    """Write a commented starter config, with sample data.

    The templates are table, fleet, inventory, cohort, prism, arrays, gymnasium, linear_gaussian,
    linear_mdp, log, returns, evaluation, gate, fit and sweep.
    """
    from returnci.config.jsonschema import json_schema
    from returnci.examples import starter
    from returnci.output import text

    with working():
        name = settings.choice(template, "template", starter.TEMPLATES)
        written = starter.write(name, out, json_schema())
    typer.echo(text.printable(f"Wrote {', '.join(map(str, written))}"))
    command = shlex.join(["returnci", starter.TEMPLATES[name][0], str(written[0])])
    if name in starter.LIMITS:
        command += f" --at-least {starter.LIMITS[name]}"
    typer.echo(text.printable(f"Next: {command}"))
