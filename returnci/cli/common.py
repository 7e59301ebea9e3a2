"""The flags and streams that the commands share."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer
from typer.core import TyperGroup

from returnci.core.errors import InputError
from returnci.output import bars

if TYPE_CHECKING:
    from returnci.config.loading import Loaded
    from returnci.output.folder import Destination

_SUFFIXES = {"run": "", "optimize": "-optimized", "fit": "-fit", "monitor": "-monitor"}
# A config file serves several commands, and may hold these. A `--set` is meant for this one alone.
_EXTRAS = ("thresholds", "quantiles", "sweep")
_UNREAD = {
    "run": ("sweep", "fit"),
    "certify": (*_EXTRAS, "fit"),
    "compare": (*_EXTRAS, "fit"),
    "optimize": (*_EXTRAS, "fit", "methods"),
    "monitor": (*_EXTRAS, "fit", "methods"),
    "bounds": (*_EXTRAS, "fit", "methods", "horizon"),
    "audit": (*_EXTRAS, "fit"),
    "fit": _EXTRAS,
}
_ON_THE_LAW = {"sharp", "continuous"}  # the methods by which `certify` decides on a model
_INSTEAD = {"sweep": "`returnci sweep`", "fit": "`returnci fit`", "horizon": "--horizon"}
ConfigFile = Annotated[
    Path, typer.Argument(metavar="CONFIG", help="A YAML config, or a data file.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
_OUT = "The folder to write, in place of one in outputs/ that is named after the config."
Out = Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT)]
NoPlots = Annotated[
    bool, typer.Option("--no-plots", help="Draw no figures, and write no report.html.")
]


class Commands(TyperGroup):
    """Ends quietly when standard output cannot take the result. Files are written by then."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _writing():  # --help and --version print from here.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _writing():
            return super().invoke(ctx)


@contextmanager
def _writing() -> Iterator[None]:
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except OSError as error:
        _discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise typer.Exit(141) from None
        tell(f"Error: {error}. Check the disk and where the output goes.")
        raise typer.Exit(2) from None


def _discard(stream: TextIO) -> None:
    """Python flushes once more on the way out, which must not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def tell(message: str) -> None:
    """A standard error that cannot take a message changes neither the result nor the exit code."""
    from returnci.output.text import printable

    try:
        typer.echo(printable(message), err=True)
    except OSError:
        _discard(sys.stderr)


def number(flag: str, purpose: str) -> Any:
    """A flag whose text is checked by `settings`, since typer's floats accept NaN."""
    return typer.Option(flag, metavar="NUMBER", help=purpose)


def if_given(value: str | None, check: Callable[..., float], *arguments: Any) -> float | None:
    return None if value is None else check(value, *arguments)


@contextmanager
def working() -> Iterator[None]:
    """Show progress, turn bad input into exit code 2, and keep standard output clean."""
    try:
        with redirect_stdout(sys.stderr), bars.showing():
            yield
    except (InputError, MemoryError) as error:
        memory = "out of memory. Use a smaller model or fewer trajectories."
        message = str(error) if isinstance(error, InputError) else memory
        tell(f"Error: {message}")
        raise typer.Exit(2) from None


def load_for(command: str, config: Path, overrides: list[str] | None) -> "Loaded":
    """A config, refused if `--set` gives a value to a key that the command would not read."""
    from returnci.config.loading import load

    loaded = load(config, overrides or ())
    given, unread = loaded.config, _UNREAD[command]
    sampled = given.model.recorded or given.policy.is_agent
    if command == "certify" and not sampled and not {*(given.methods or ())} & _ON_THE_LAW:
        unread += ("methods",)
    for key, *_ in loaded.origin.overridden:
        if key in unread and getattr(given, str(key)):
            instead = _INSTEAD.get(str(key), "`returnci run`")
            raise InputError(f"--set {key}: `{command}` does not read it. Use {instead}.")
    return loaded


def check_side(loaded: "Loaded", used: str) -> None:
    """For a command that chooses the side itself, refuse a `--set` that asks for the other."""
    if ("side",) in loaded.origin.overridden and loaded.config.side not in ("both", used):
        raise InputError(
            f"--set side: the limit, or else `objective`, makes the side {used}. Change that, or "
            "leave `side` out."
        )


def folder_for(
    command: str, loaded: "Loaded", out: Path | None, plots: bool, *also_read: Path
) -> "Destination":
    """The folder to write. One that cannot be written is refused before any work."""
    from returnci.output import export, folder

    source = Path(loaded.origin.source).resolve()
    inputs = [*loaded.files, *(path.resolve() for path in also_read)]
    path = out or Path("outputs", loaded.config.name + _SUFFIXES[command])
    if loaded.origin.overridden or not export.writes_again(command, path, source):
        inputs.append(source)
    target = folder.Destination(path, export.names(command, plots), inputs, source, out is None)
    folder.check(target)
    return target


def present(result: Any, as_json: bool, *where: Path, inputs: Iterable[Path] = ()) -> None:
    """Print a result as JSON, or else as a summary, which may name the folder that was written."""
    from returnci.core.results import document
    from returnci.output import text

    if not as_json:
        from returnci.output import terminal  # With --json, rich is never imported.

        return terminal.show(result, *where)
    for note in result.notes:
        tell(text.labelled(note))
    typer.echo(text.as_json(document(result, inputs)), nl=False)
