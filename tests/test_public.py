"""The public names, flags and keys are those that are recorded."""

import dataclasses
import inspect
import json
from pathlib import Path

import typer

import returnci
from returnci.cli.main import app
from returnci.config.jsonschema import json_schema

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "public.json").read_text())
SMALL = "model: {kind: peak_control, limit: 1}\ngamma: 0.9\nhorizon: 4\n"
# Those whose keys are chosen by the user, or that are listed by themselves.
OPEN = ("config", "inputs", "set", "report", "skipped")


def signature(function):
    found = inspect.signature(function).parameters.values()
    return [str(each.replace(annotation=each.empty)) for each in found if each.name != "self"]


def python_names():
    names = {}
    for name in returnci.__all__:
        item = getattr(returnci, name)
        plain_class = inspect.isclass(item) and not issubclass(item, Exception)
        record = plain_class and dataclasses.is_dataclass(item)
        names[name] = (
            signature(item) if inspect.isfunction(item) or (plain_class and not record) else []
        )
    for name in ("from_outcomes", "from_arrays", "from_gymnasium"):
        names[f"MDP.{name}"] = signature(getattr(returnci.MDP, name))
    return names


def flags():
    commands = typer.main.get_command(app).commands
    return {
        name: [o for each in command.params for o in each.opts]
        for name, command in commands.items()
    }


def config_keys(schema, path=""):
    kind = schema.get("properties", {}).get("kind", {}).get("enum", [""])[0]
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}{f'({kind})' if kind else ''}.{key}".lstrip(".")
        yield from config_keys(inner, f"{path}.{key}")
    for option in schema.get("anyOf", ()):
        yield from config_keys(option, path)


def json_keys(document, path=""):
    if isinstance(document, list):
        for item in document:
            yield from json_keys(item, f"{path}[]")
    for key, value in document.items() if isinstance(document, dict) else ():
        yield f"{path}.{key}".lstrip(".")
        yield from json_keys(None if key in OPEN else value, f"{path}.{key}")


def documents(cli):
    Path("small.yaml").write_text(SMALL)
    Path("steps.csv").write_text("state,reward,next_state\n0,0,1\n")
    quick = ("--no-plots", "--set", "budget=0.01")
    for template in ("linear_mdp", "log", "returns"):
        cli("init", template)
    scenarios = "scenarios=[{x: 0}, {x: 1}]"
    runs = [
        cli.json("run", "small.yaml", *quick, "--set", "thresholds=[-1]"),
        cli.json("run", "small.yaml", *quick, "--set", "quantiles=[0.1]"),
        cli.json("run", "linear_mdp.yaml", *quick, "--set", "methods=linear"),
        cli.json("run", "log.yaml", *quick),
        cli.json("run", "small.yaml", *quick, "--set", "final_reward={0: x}", "--set", scenarios),
    ]
    fit = "fit={losses: mle, ranks: 1, seeds: 1}"
    return {
        "run": runs,
        "bounds": [cli.json("bounds", "small.yaml")],
        "certify": [cli.json("certify", "small.yaml", "--at-least", -99)],
        "compare": [
            cli.json("compare", *pair, "--at-least", -99, "--margin", 0.5, "--no-plots")
            for pair in (["small.yaml"] * 2, ["returns.csv"] * 2)
        ],
        "monitor": [cli.json("monitor", "small.yaml", "steps.csv", "--no-plots")],
        "fit": [cli.json("fit", "small.yaml", *quick, "--set", fit)],
        "audit": [cli.json("audit", "small.yaml", "small.yaml")],
        "sweep": [cli.json("sweep", "small.yaml", *quick, "--set", "sweep.delta=[0.1]")],
    }


def surface(cli):
    return {
        "python": python_names(),
        "flags": flags(),
        "config": sorted(config_keys(json.loads(json_schema()))),
        "json": {
            command: sorted({key for each in found for key in json_keys(each)})
            for command, found in documents(cli).items()
        },
    }


def test_the_public_surface_is_the_recorded_one(cli):
    """Record what is added. A removal needs its upgrade step in the changelog."""
    assert surface(cli) == {key: RECORDED[key] for key in ("python", "flags", "config", "json")}


def test_the_recorded_attributes_exist():
    for name, attributes in RECORDED["attributes"].items():
        kind = getattr(returnci, name)
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        assert set(attributes) <= {*dir(kind), *(each.name for each in fields)}, name
