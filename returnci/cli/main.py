"""The `returnci` command. Each command imports what it needs, so that the others start fast."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from returnci.cli.common import (
    AsJson,
    Commands,
    ConfigFile,
    NoPlots,
    Out,
    Overrides,
    check_side,
    folder_for,
    if_given,
    load_for,
    number,
    present,
    tell,
    working,
)
from returnci.core import limits, settings
from returnci.core.errors import InputError
from returnci.version import __version__

if TYPE_CHECKING:
    from returnci.bounds.subject import Subject

_LIMITS = "--at-least", "--at-most"
_FOR = (
    "floor: the delta-quantile. cvar: the mean of the worst delta of runs. "
    "mean: the best mean that keeps to a limit."
)
_MEMORY = (
    "What the policy may look at. return: the state, the step and the return so far. "
    "step: the state and the step. state: the state alone."
)
_GATED = "floor: the limit is on all but delta of runs. cvar: on the mean of the worst delta."
_SEQUENTIAL = "Give a verdict that holds whenever one stops. An agent is run until it has one."
_BY = "Certify only if the runs with each value in this column pass."
_REPLAY = "Only make the agent's run with this seed again, and print its return."
_KEEP = "Write the certificate, a page and an agent's runs to this folder."
_WORKERS = "Points to run at once.  [default: one a core]"
_SCHEDULER = "Run on the Dask cluster with this scheduler."

app = typer.Typer(
    cls=Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"returnci {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """What return can you guarantee for a single run, with probability 1 - delta?"""


@app.command()
def run(
    config: ConfigFile,
    overrides: Overrides = None,
    out: Out = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Solve a model, bound its return, and check by simulation."""
    from returnci.config import asking
    from returnci.output import export

    with working():
        loaded = load_for("run", config, overrides)
        target = folder_for("run", loaded, out, not no_plots)
        report = asking.run(loaded, tables=True, figures=not no_plots)
        export.write_run(report, target, plots=not no_plots)
    present(report, as_json, target.path, inputs=target.inputs)


@app.command()
def certify(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A YAML config, a data file or a saved agent.")
    ],
    at_least: Annotated[str | None, number("--at-least", "The floor to certify.")] = None,
    at_most: Annotated[str | None, number("--at-most", "The ceiling to certify.")] = None,
    criterion: Annotated[str, typer.Option("--for", metavar="GOAL", help=_GATED)] = "floor",
    sequential: Annotated[bool, typer.Option("--sequential", help=_SEQUENTIAL)] = False,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help=_BY)] = None,
    replay: Annotated[str | None, typer.Option(metavar="SEED", help=_REPLAY)] = None,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_KEEP)] = None,
    as_json: AsJson = False,
) -> None:
    """Decide whether a floor or a ceiling holds at your delta.

    The exit code is 0 if it is certified, and 3 if it is refuted or undecided.
    """
    from returnci.config import certifying, schema
    from returnci.pipeline.certify import Gate

    if replay is not None:
        _replay(config, overrides, replay, as_json)
    with working():
        if (at_least is None) == (at_most is None):
            raise InputError("give exactly one of --at-least and --at-most, as in --at-least -300.")
        gate = Gate(
            *settings.limit(at_least, at_most, _LIMITS),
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


def _replay(config: Path, overrides: list[str] | None, given: str, as_json: bool) -> NoReturn:
    from returnci.config import certifying
    from returnci.core.results import SCHEMA_VERSION
    from returnci.output import text

    with working():
        seed = settings.whole(given, "--replay", 0, 2**32 - 1)
        earned = certifying.replay(load_for("certify", config, overrides), seed)
    document = {"schema_version": SCHEMA_VERSION, "seed": seed, "return": earned}
    words = f"The run with seed {seed} returned {text.exact(earned)}. A replay certifies nothing.\n"
    typer.echo(text.as_json(document) if as_json else words, nl=False)
    raise typer.Exit(3)


@app.command()
def compare(
    new: Annotated[Path, typer.Argument(metavar="NEW", help="A config, data file or saved agent.")],
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The one to compare it with.")],
    at_least: Annotated[str | None, number("--at-least", "A run below this is a miss.")] = None,
    at_most: Annotated[str | None, number("--at-most", "A run above this is a miss.")] = None,
    margin: Annotated[str, number("--margin", "How much likelier a miss may be for NEW.")] = "0",
    overrides: Overrides = None,
    out: Out = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Compare two strategies, agents or files of returns.

    --set applies to both. With a limit, the exit code is 3 unless it is certified that NEW's
    chance of a miss exceeds OLD's by at most the margin.
    """
    from returnci.config import comparing
    from returnci.output import export, folder
    from returnci.pipeline.compare import limit_of

    with working():
        given = {"--at-least": at_least, "--at-most": at_most, "--margin": margin}
        limit = limit_of(at_least, at_most, margin, list(given))
        first, second = (load_for("compare", each, overrides) for each in (new, old))
        path = out or Path("outputs", f"{first.config.name[:100]}-vs-{second.config.name[:100]}")
        inputs = [*first.files, *second.files, new.resolve(), old.resolve()]
        names = export.names("compare", not no_plots)
        folder.check(target := folder.Destination(path, names, inputs, new.resolve(), out is None))
        result = comparing.compare(first, second, limit)
        flags = [f"{flag} {value}" for flag, value in given.items() if limit and value is not None]
        export.write_comparison(result, flags, target, not no_plots)
    present(result, as_json, target.path, inputs=target.inputs)
    raise typer.Exit(3 if limit and not result else 0)


@app.command()
def bounds(
    config: Annotated[
        Path | None, typer.Argument(metavar="CONFIG", help="A YAML config to take them from.")
    ] = None,
    gamma: Annotated[str | None, number("--gamma", "The discount, above 0 and at most 1.")] = None,
    delta: Annotated[
        str | None, number("--delta", "The chance of a miss.  [default: 0.05]")
    ] = None,
    horizon: Annotated[str | None, number("--horizon", "Show this horizon only.")] = None,
    bound: Annotated[str | None, number("--K", "The largest innovation (Theorems 1, 2).")] = None,
    sigma: Annotated[str | None, number("--sigma", "Its largest deviation (Theorem 2).")] = None,
    nu: Annotated[str | None, number("--nu", "Its sub-Gaussian scale (Theorem 3).")] = None,
    v_max: Annotated[str | None, number("--v-max", "The largest |V| (Corollary 2).")] = None,
    overrides: Overrides = None,
    as_json: AsJson = False,
) -> None:
    """Show the paper's radii across horizons.

    The statistics come from your flags, or from a CONFIG, or else from the built-in Example 1.
    """
    from returnci.core.results import Statistics
    from returnci.core.settings import Question
    from returnci.pipeline import radius_table

    inputs: list[Path] = []
    with working():
        flags = {"--K": bound, "--sigma": sigma, "--nu": nu, "--v-max": v_max}
        given = Statistics(*(if_given(v, settings.real, flag, 0) for flag, v in flags.items()))
        own = given != Statistics()
        discount, miss = if_given(gamma, settings.gamma), if_given(delta, settings.delta)
        horizons = radius_table.HORIZONS if horizon is None else (settings.horizon(horizon),)
        question = Question(miss or 0.05)
        if config is not None and own:
            raise InputError("give either a CONFIG or your own statistics, not both.")
        if config is not None:
            from returnci.config import asking

            chosen = {"gamma": discount, "delta": miss}
            extra = [f"{key}={value!r}" for key, value in chosen.items() if value is not None]
            loaded = load_for("bounds", config, [*(overrides or ()), *extra])
            table, inputs = asking.radii(loaded, horizons), loaded.files
        elif overrides:
            raise InputError("--set changes a config. Name one: returnci bounds CONFIG --set ...")
        elif discount is None:
            raise InputError("--gamma is missing. Try: returnci bounds --gamma 0.99 --delta 0.05")
        elif own:
            table = radius_table.from_statistics(given, discount, question, horizons)
        else:
            table = radius_table.of_subject(_example(discount, horizons[0]), question, horizons)
    present(table, as_json, inputs=inputs)


def _example(gamma: float, horizon: float) -> "Subject":
    from dataclasses import replace

    from returnci.examples.built_in import peak_control
    from returnci.solver.rules import INFINITE_HORIZON, Terms

    own = "For your own, pass --K and --sigma, or a config: returnci bounds CONFIG."
    if gamma == 1:
        raise InputError(f"the built-in Example 1 never ends, so it needs --gamma below 1. {own}")
    model = peak_control()
    notes = (f"These are the statistics of the built-in Example 1. {own}", *model.notes)
    return replace(model.under(Terms(INFINITE_HORIZON, gamma, horizon)), notes=notes)


@app.command()
def optimize(
    config: ConfigFile,
    criterion: Annotated[str, typer.Option("--for", metavar="GOAL", help=_FOR)] = "floor",
    at_least: Annotated[
        str | None, number("--at-least", "Minimise the chance of less than this.")
    ] = None,
    at_most: Annotated[
        str | None, number("--at-most", "Minimise the chance of more than this.")
    ] = None,
    memory: Annotated[str, typer.Option(metavar="KIND", help=_MEMORY)] = "return",
    overrides: Overrides = None,
    out: Out = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Find the policy with the best guarantee, and prove that none is better.

    With a limit, the exit code is 3 unless the chance of missing it is at most delta, on a model
    that is no approximation.
    """
    from returnci.config import schema
    from returnci.config.asking import optimize_model
    from returnci.optimizer.best import CRITERIA, MEMORIES, Goal
    from returnci.output import export

    with working():
        goal = Goal(
            settings.choice(criterion, "--for", CRITERIA),
            *settings.limit(at_least, at_most, _LIMITS),
            settings.choice(memory, "--memory", MEMORIES),
        )
        loaded = load_for("optimize", config, overrides)
        bad = "lower" if goal.direction(loaded.config.objective) == "maximize" else "upper"
        check_side(loaded, bad)
        plots = not no_plots
        target = folder_for("optimize", loaded, out, plots)
        result = optimize_model(loaded, goal, compare=plots or not as_json, figures=plots)
        aim = criterion if goal.limit is None or criterion == "mean" else None
        limit = {"--at-least": goal.at_least, "--at-most": goal.at_most}
        given = {"--for": aim, "--memory": memory, **limit}
        flags = [f"{flag} {value}" for flag, value in given.items() if value is not None]
        resolved = schema.resolved_config(loaded.config, result.setting.horizon)
        provenance = schema.provenance(loaded.config)
        export.write_optimum(result, resolved, provenance, flags, target, plots)
    present(result, as_json, target.path, inputs=target.inputs)
    raise typer.Exit(3 if goal.limit is not None and not result.certified else 0)


@app.command()
def fit(
    config: ConfigFile,
    overrides: Overrides = None,
    out: Out = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Learn low-rank models under each loss, and score them."""
    from returnci.config.fitting import fit_models
    from returnci.output import export

    with working():
        loaded = load_for("fit", config, overrides)
        target = folder_for("fit", loaded, out, not no_plots)
        report = fit_models(loaded)
        export.write_fit(report, target, plots=not no_plots)
    present(report, as_json, target.path, inputs=target.inputs)


@app.command()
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

    CONFIG sets gamma, the horizon, delta and the start, and --set changes CONFIG. The exit code
    is 3 unless the interval is shown to hold.
    """
    from returnci.config.checking import audit_model

    with working():
        environment = load_for("audit", config, overrides)
        model = load_for("audit", model_config, None)
        result = audit_model(environment, model)
    present(result, as_json, inputs=environment.files + model.files)
    raise typer.Exit(0 if result else 3)


@app.command()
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
    from returnci.config.checking import monitor_run
    from returnci.output import export

    with working():
        loaded = load_for("monitor", config, overrides)
        target = folder_for("monitor", loaded, out, not no_plots, log)
        result = monitor_run(loaded, log)
        export.write_alarm(result, loaded.config.name, target, plots=not no_plots)
    present(result, as_json, target.path, inputs=target.inputs)
    raise typer.Exit(3 if result.alarm else 0)


@app.command()
def sweep(
    config: ConfigFile,
    workers: Annotated[str | None, number("--workers", _WORKERS)] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help=_SCHEDULER)] = None,
    overrides: Overrides = None,
    out: Out = None,
    no_plots: NoPlots = False,
    as_json: AsJson = False,
) -> None:
    """Run every combination of the values under `sweep`, and resume.

    Each point is saved as it finishes. If one fails, the rest go on and the exit code is 2.
    """
    from returnci.config.loading import read
    from returnci.output import export, folder, text
    from returnci.sweep import sweep_folder, sweep_table
    from returnci.sweep.jobs import expand

    with working():
        most = None if workers is None else settings.whole(workers, "--workers", 1, limits.WORKERS)
        if scheduler is not None and not scheduler.strip():
            raise InputError("--scheduler is empty. Give an address, as in tcp://HOST:8786.")
        plan = expand(read(config, overrides or ()))
        target, source = out or Path("outputs", f"{plan.name}-sweep"), config.resolve()
        names = export.names("sweep", not no_plots)
        to = folder.Destination(target, names, [source, *plan.files], source, out is None)
        document = sweep_folder.complete(plan, to, most, scheduler, not no_plots, tell)
    if as_json:
        typer.echo(text.as_json(document), nl=False)
    else:
        sweep_table.show(document, target)
    if failures := sweep_table.failures(document):
        failed = sum("error" in point for point in document["points"])
        tell(f"Error: {failed:,} of {len(plan.points):,} points failed.")
        for failure in failures:
            tell(f"  {failure}")
        raise typer.Exit(2)


@app.command()
def init(
    template: Annotated[
        str, typer.Argument(metavar="TEMPLATE", help="The kind of input.")
    ] = "table",
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write into.")] = Path(),
) -> None:
    """Write a commented starter config, with sample data.

    The templates are table, fleet, inventory, cohort, portfolio, downtime, claims, prism, arrays,
    gymnasium, linear_gaussian, linear_mdp, log, returns, evaluation, gate, strategies, fit and
    sweep.
    """
    from returnci.config.jsonschema import json_schema
    from returnci.examples import starter
    from returnci.output import text

    with working():
        name = settings.choice(template, "template", starter.TEMPLATES)
        written = starter.write(name, out, json_schema())
    typer.echo(text.printable(f"Wrote {', '.join(map(str, written))}"))
    configs = (str(path) for path in written if path.suffix == ".yaml")
    command = shlex.join(["returnci", starter.TEMPLATES[name][0], *configs])
    if name in starter.LIMITS:
        command += f" --at-least {starter.LIMITS[name]}"
    typer.echo(text.printable(f"Next: {command}"))
