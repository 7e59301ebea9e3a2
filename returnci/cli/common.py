"""The flags and streams that the commands share."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any, TextIO

import typer
from typer.core import TyperGroup

from returnci.core.errors import InputError
from returnci.output.terminal import bars

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a config key. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The folder to write, in place of outputs/NAME.")
]
NoPlots = Annotated[bool, typer.Option("--no-plots", help="Draw no figures.")]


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
        _tell(f"Error: {error}. Check the disk and where the output goes.")
        raise typer.Exit(2) from None


def _discard(stream: TextIO) -> None:
    """Python flushes once more on the way out, which must not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _tell(message: str) -> None:
    """A standard error that cannot take a message changes neither the result nor the exit code."""
    try:
        typer.echo(message, err=True)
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
        from returnci.output.text import printable

        memory = "out of memory. Use a smaller model or fewer trajectories."
        message = str(error) if isinstance(error, InputError) else memory
        _tell(f"Error: {printable(message)}")
        raise typer.Exit(2) from None


def print_json(document: dict[str, Any]) -> None:
    from returnci.output.text import as_json, printable

    for note in document["notes"]:
        _tell(f"Note: {printable(note)}")
    typer.echo(as_json(document), nl=False)
