"""`returnci init`, the JSON Schema, and shell completion."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from returnci.config.jsonschema import json_schema
from returnci.examples.starter import TEMPLATES

SCHEMA = json.loads(json_schema())


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_template_runs_as_the_command_says(cli, template):
    if template == "prism":
        pytest.importorskip("stormpy")
    advice = cli("init", template).stdout.split("Next: returnci ")[1]
    jsonschema.validate(yaml.safe_load(Path(f"{template}.yaml").read_text()), SCHEMA)
    # Scoring a barely fitted model to the default tolerance is slow, and no score is read here.
    rough = ["--set", "fit.iterations=5", "--set", "budget=0.01"]
    quick = {"fit": rough, "sweep": ["--workers", 1], "strategies": ["--set", "draws=40"]}.get(
        template, []
    )
    certifying = {"gate": ["--set", "simulation.trajectories=59"], "evaluation": []}
    flags = certifying.get(template, ["--no-plots"])
    assert cli.json(*shlex.split(advice), *flags, *quick)
    assert template in cli("init", "--help").stdout


def test_nothing_is_overwritten_and_nothing_is_left_half_written(cli):
    Path("table.csv").write_text("mine")
    assert "table.csv exists, and is left as it is" in cli.error("init")
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
    cli("init", "--out", "new/folder")
    assert Path("new/folder/table.yaml").exists()


def test_an_unknown_template_gets_a_suggestion(cli):
    assert "Did you mean 'arrays'?" in cli.error("init", "array")


def test_the_published_schema_is_current_and_fits_the_shipped_configs(configs):
    assert (configs.parent / "docs/config.schema.json").read_text() == json_schema()
    for path in configs.glob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)


@pytest.mark.parametrize(
    "change", [{"gama": 1}, {"side": "left"}, {"model": "gymnasium"}, {"methods": ["exact"]}]
)
def test_the_schema_catches_mistakes(change):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"model": "peak_control", "gamma": 0.9, **change}, SCHEMA)


def test_the_shell_completes_commands():
    words = {"_RETURNCI_COMPLETE": "complete_bash", "COMP_WORDS": "returnci ce", "COMP_CWORD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "returnci"], env=os.environ | words, capture_output=True, text=True
    )
    assert done.stdout.split() == ["certify"]
