"""The work of `returnci certify`. Only a limit that is certified exits with 0."""

import shlex
from pathlib import Path
from typing import NoReturn

import typer

from returnci.cli.common import check_side, folder_for, if_given, load_for, present, working
from returnci.config import certifying, schema
from returnci.core import settings
from returnci.core.errors import InputError
from returnci.core.results import SCHEMA_VERSION
from returnci.output import text
from returnci.pipeline.certify import Gate


def decide(
    config: Path,
    overrides: list[str] | None,
    at_least: str | None,
    at_most: str | None,
    criterion: str,
    sequential: bool,
    by: str | None,
    out: Path | None,
    as_json: bool,
) -> NoReturn:
    with working():
        if (at_least is None) == (at_most is None):
            raise InputError("give exactly one of --at-least and --at-most, as in --at-least -300.")
        gate = Gate(
            if_given(at_least, settings.real, "--at-least"),
            if_given(at_most, settings.real, "--at-most"),
            settings.choice(criterion, "--for", ("floor", "cvar")),
            sequential,
        )
        loaded = load_for("certify", config, overrides)
        check_side(loaded, "upper" if at_least is None else "lower")
        target = folder_for("certify", loaded, out, False) if out else None
        found = certifying.certify(loaded, gate, by, keep=target is not None)
        if target is not None:
            from returnci.output import export

            given = {"--at-least": at_least, "--at-most": at_most, "--for": criterion, "--by": by}
            flags = [x for flag, said in given.items() if said is not None for x in (flag, said)]
            words = ["returnci", "certify", "config.yaml", *flags, *["--sequential"] * sequential]
            resolved = schema.resolved_config(loaded.config, found.setting.horizon)
            export.write_certificate(found, resolved, shlex.join(words), target)
    present(found, as_json, *([out] if out else []), inputs=loaded.files)
    interrupted = found._runs and any(each.kind == "interrupted" for each in found.findings)
    raise typer.Exit(130 if interrupted else 0 if found else 3)


def replay(config: Path, overrides: list[str] | None, given: str, as_json: bool) -> NoReturn:
    with working():
        seed = settings.whole(given, "--replay", 0, 2**32 - 1)
        earned = certifying.replay(load_for("certify", config, overrides), seed)
    document = {"schema_version": SCHEMA_VERSION, "seed": seed, "return": earned}
    words = f"The run with seed {seed} returned {text.exact(earned)}. A replay certifies nothing.\n"
    typer.echo(text.as_json(document) if as_json else words, nl=False)
    raise typer.Exit(3)
