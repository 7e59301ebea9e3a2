"""The recipes of docs/extending.md work as written, in a copy of the package."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
RECIPE = re.compile(
    r"Save this as `(\S+)`:\s+```python\n(.*?)```\s+"
    r"Add `([^`]+)` at the (start|end) of `(\w+)` in `(\S+)`\. Then try it:\s+"
    r"```sh\nreturnci (.*?)\n```",
    re.S,
)
# One process runs all the commands, since most of a command's time goes into imports.
RUNNER = """
import json, sys
from returnci.cli.main import app
for arguments in json.loads(sys.argv[1]):
    assert not app(arguments, standalone_mode=False)
"""


def test_each_recipe_takes_one_file_and_one_line(tmp_path):
    for name in ("returnci", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    recipes, commands = RECIPE.findall((ROOT / "docs/extending.md").read_text("utf-8")), []
    for out, recipe in zip(("source", "bound", "loss"), recipes, strict=True):
        new, code, line, place, table, listing, command = recipe
        (tmp_path / new).write_text(code)
        before = (tmp_path / listing).read_text()
        at = before.index(f"\n{table} = ") + 1
        at = re.compile("\n" if place == "start" else "\n[)}]").search(before, at).start()
        (tmp_path / listing).write_text(f"{before[:at]}\n    {line}{before[at:]}")
        commands.append([*shlex.split(command), "--out", out])
    subprocess.run(
        [sys.executable, "-c", RUNNER, json.dumps(commands)],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        check=True,
    )
    source, bound, loss = (
        json.loads((tmp_path / each[-1] / "report.json").read_text()) for each in commands
    )
    assert source["config"]["model"] == {"kind": "coin", "heads": 0.6}
    assert bound["intervals"]["cantelli"]["low"] < bound["intervals"]["sharp"]["low"]
    assert [fit["loss"] for fit in loss["fits"]] == ["frobenius"]
    for figure in ("source/returns", "bound/fan", "loss/regret", "loss/coverage"):
        assert (tmp_path / f"{figure}.png").exists()
