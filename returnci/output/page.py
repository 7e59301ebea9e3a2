"""`report.html`: one file with the answer and the figures, which asks for nothing else."""

import html
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from returnci.core import findings, stored
from returnci.core.command_results import Optimized
from returnci.core.compared import Compared
from returnci.core.json_data import plain
from returnci.core.results import Causes, Certificate, Report, Setting, Spread
from returnci.output import (
    certificate_sections,
    compared_sections,
    markup,
    optimum_sections,
    sections,
    text,
)
from returnci.output.markup import section, tag

_MOVES, _CONFIG = 8, 4_000  # Looks only: the moves listed, and the characters of a config shown.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CAPTIONS = {
    "returns": "The guarantee, beside the runs and the other methods' intervals.",
    "causes": "The moves that set the bad runs apart, and how a few such runs went.",
    "drivers": "How much of the variance comes from the parameters, and from which.",
    "distribution": "The probability of ending below each amount. The scale stretches both tails.",
    "fan": "How the guarantee changes with the horizon.",
    "trajectories": "Simulated runs, within the band that each concentration theorem gives.",
    "features": "The deviations of the features, on which the linear method rests.",
    "frontier": "The best guarantee at each delta, which is the probability of missing it.",
    "compared": "What is guaranteed for one run of each, with any runs that were made.",
    "pairs": "The two runs on each seed. One that was cut is not shown.",
    "difference": "How the difference of the means varies with the parameters.",
    "plane": "The cost-effectiveness plane: what NEW adds to the mean effect and the mean cost.",
    "acceptability": "The acceptability curve: how likely NEW is to be worth its cost.",
    "tradeoff": "What a better guarantee costs in the mean.",
    "policy": "The action to take, by the step and by what the run has earned so far.",
}
_WITHHELD = "Why nothing is guaranteed, and any runs in the order in which they were given."
_CVAR = "CVaR, the conditional value at risk, is the average over the worst runs."


def of_run(report: Report, folder: Path) -> list[str]:
    """The parts of the page. The folder must hold the figures already."""
    details, lead = report.details, sections.lead(report)
    parts = [
        *_opening(sections.answer(report), report.notes),
        markup.facts({**lead, "Model": sections.described(details.setting)}),
        tag("p", _CVAR if lead["CVaR"] else "", "aside"),
        *_figures(folder, "returns", caption=_WITHHELD if report.withheld else ""),
        section("What it assumes", markup.items(report.best.assumptions)),
        _notes(report.notes),
    ]
    bounds = [
        _drivers(report.parameters, folder),
        _causes(details.causes or details.no_causes, details.setting, folder),
        section(
            "Other levels and horizons",
            tag("p", sections.sureness(report)),
            markup.items(sections.thresholds(report)),
            markup.table(sections.quantiles(report) if report.quantiles else []),
            *_figures(folder, "distribution", "fan"),
        ),
        section("From other starts", markup.table(sections.starts(report))),
        section(
            "Methods",
            markup.table(sections.methods(report)),
            markup.facts(sections.workings(report)),
            markup.items(sections.skipped(report)),
            *_figures(folder, "trajectories", "features"),
        ),
    ]
    return parts if report.withheld else parts + bounds


def of_certificate(found: Certificate) -> list[str]:
    assumed = () if found.withheld else found.assumptions
    return [
        *_opening(certificate_sections.answer(found), found.notes),
        markup.table(certificate_sections.groups(found)),
        markup.facts(certificate_sections.facts(found) | {"Assumes": "", "Seeds": ""}),
        section("The worst runs that missed", markup.table(certificate_sections.runs(found))),
        section("What it assumes", markup.items(assumed)),
        _notes(found.notes),
    ]


def of_optimum(result: Optimized, folder: Path) -> list[str]:
    every_note, found = optimum_sections.notes(result), result._comparison
    parts = _opening(optimum_sections.answer(result), every_note)
    if found is not None:
        parts += [markup.table(optimum_sections.policies(result, found)), tag("p", _CVAR, "aside")]
    parts += [
        *_figures(folder, "tradeoff"),
        markup.table(optimum_sections.tradeoff(result)),
        *_figures(folder, "frontier"),
        section("What it assumes", markup.facts(optimum_sections.terms(result))),
        _notes(every_note),
    ]
    if found is not None and found.departures:
        words, rows = optimum_sections.departures(found)
        changes = tag("p", words), markup.table(rows), *_figures(folder, "policy")
        parts.append(section("What the policy does differently", *changes))
    if found is not None:
        parts.append(_causes(found.causes, result.setting, folder))
    return parts


def of_comparison(found: Compared, folder: Path) -> list[str]:
    facts = compared_sections.lead(found) | compared_sections.terms(found)
    return [
        *_opening(compared_sections.answer(found), found.notes),
        markup.facts(facts | {"Assumes": ""}),
        markup.compared_tables(found),
        *_figures(folder, "plane", "acceptability", "difference", "compared", "pairs"),
        section("What it assumes", markup.items(found.assumptions)),
        _notes(found.notes),
    ]


def _drivers(found: Spread | None, folder: Path) -> str:
    if found is None or not found.drivers:
        return ""
    words = (
        "More runs average chance away, but only better knowledge narrows the parameters' part of "
        "the variance. A parameter's share is how much of that part would go, on average, if its "
        "value were known. The shares overlap where parameters move together, and fall short of "
        "the whole where they interact. They are estimates, and not part of the guarantee."
    )
    return section("Where the spread comes from", tag("p", words), *_figures(folder, "drivers"))


def _causes(found: Causes | str, setting: Setting, folder: Path) -> str:
    title = "Why the bad runs are bad"
    if isinstance(found, str):
        return section(title, tag("p", f"The causes were not estimated. {found}"))
    words = (
        f"In simulation, {sections.gap(found, setting)}. A move's effect is its part of that gap, "
        "from being made more often than chance would have it or, for a good move, less often. "
        f"This is an estimate, worth about {found.effective_runs:,.0f} bad runs, and is not part "
        "of the guarantee."
    )
    table = markup.table(sections.cause_rows(found, setting, _MOVES))
    return section(title, tag("p", words), table, *_figures(folder, "causes"))


def _opening(answer: str, every_note: Iterable[str]) -> list[str]:
    warnings = map(text.labelled, findings.among(every_note))
    return [tag("p", answer, "answer"), *(tag("p", note, "warning") for note in warnings)]


def _notes(every_note: Iterable[str]) -> str:
    return section("Notes", markup.items(findings.remarks(every_note)))


def _figures(folder: Path, *names: str, caption: str = "") -> list[str]:
    """Those of them that were drawn."""
    paths = (folder / f"{name}.png" for name in names)
    return [
        markup.figure(p.read_bytes(), caption or _CAPTIONS[p.stem]) for p in paths if p.exists()
    ]


def _repeating(file: str, config: Mapping[str, Any], provenance: Mapping[str, Any]) -> list[str]:
    """The page is made to be sent, and an option may be a password under any name."""
    own = plain({key: value for key, value in config.items() if key != "sweep"})
    names = stored.paths_in(config, provenance["inputs"])
    bare = stored.without_options(own, every=True)
    shown = as_yaml(stored.shortened(bare, names))
    steps = f"Save the config below as {file}, where its paths lead to the inputs."
    if len(shown) > _CONFIG:
        steps, shown = f"The config is too long for this page. Use its folder's {file}.", ""
    elif bare != own:
        steps = f"The text of options is hidden on this page. Use its folder's {file}."
    versions = (f"{name} {version}" for name, version in provenance["versions"].items())
    inputs = (f"{names.get(path, path)} ({each})" for path, each in provenance["inputs"].items())
    known = {
        "Versions": ", ".join(versions),
        "Seed": str(provenance["seed"]),
        "Inputs": "; ".join(inputs),
    }
    return [tag("p", steps), tag("pre", shown), markup.facts(known)]


def as_yaml(keys: Mapping[str, Any]) -> str:
    return yaml.safe_dump(plain(keys), sort_keys=False, default_flow_style=None)


def write(
    folder: Path,
    parts: Sequence[str],
    config: Mapping[str, Any],
    command: str,
    provenance: Mapping[str, Any],
) -> None:
    """`command` repeats the result from the resolved config."""
    write_of(folder, config["name"], parts, {"config.yaml": (config, provenance)}, command)


def write_of(
    folder: Path, name: str, parts: Sequence[str], sources: Mapping[str, Any], command: str
) -> None:
    """`sources` has a resolved config and its provenance for each file that `command` names."""
    names, repeating = dict[str, str](), list[str]()
    for file, (config, provenance) in sources.items():
        names |= stored.paths_in(config, provenance["inputs"])
        repeating += _repeating(file, config, provenance)
    escaped = {html.escape(path): html.escape(short) for path, short in names.items()}
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", name),
        f"<style>\n{style}</style>\n</head>\n<body>",
        tag("h1", name),
        *stored.shortened(list(filter(None, parts)), escaped),
        section("To repeat it", *repeating, tag("p", f"Then run: {command}")),
        "</body>\n</html>\n",
    ]
    (folder / "report.html").write_text("\n".join(lines), "utf-8")
