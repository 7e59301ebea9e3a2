"""The manual's commands, code and links work, and the output that it shows is real."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from returnci.cli.main import app
from returnci.pipeline.methods import NAMES

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def words_and_numbers(text):
    numbers = [float(found.replace(",", "")) for found in NUMBER.findall(text)]
    return NUMBER.sub("#", text).split(), numbers


def follow(text):
    """Type the commands of a console block, which may show only the start of each output."""
    sessions = re.findall(r"^\$ returnci (.+)\n((?:(?!\$).*\n)*)", text, re.M)
    assert sessions
    for command, shown in sessions:
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == (3 if shown.startswith("Refuted") else 0), result.output
        (words, numbers), (printed, found) = map(words_and_numbers, (shown, result.stdout))
        assert words or command.startswith("init")
        assert printed[: len(words)] == words
        # The last digits depend on the machine.
        assert found[: len(numbers)] == pytest.approx(numbers, rel=0.03)


@pytest.mark.parametrize("template", ["fleet", "table", "evaluation", "prism"])
def test_each_way_in_of_the_readme_works_in_an_empty_folder(cli, template):
    if template == "prism":
        pytest.importorskip("stormpy")
    (block,) = [b for b in blocks(ROOT / "README.md", "console") if f"init {template}\n" in b]
    follow(block)


def test_the_tutorial_prints_what_is_shown_from_the_files_that_init_writes(cli):
    page = ROOT / "docs/tutorial.md"
    saved = re.findall(r"Save this as `(.+)`:\n\n```\w+\n([^`]*)```", page.read_text("utf-8"))
    for file, content in saved:
        Path(file).write_text(content)
    follow("".join(blocks(page, "console")))
    cli("init", "fleet", "--out", "init")
    assert Path("init/fleet.csv").read_text() == Path("fleet.csv").read_text()
    typed, written = (yaml.safe_load(Path(at, "fleet.yaml").read_text()) for at in (".", "init"))
    assert written == {**typed, "delta": 0.05}


def test_the_page_of_commands_prints_what_is_shown(cli, configs):
    shutil.copytree(configs, "configs")
    follow("".join(blocks(ROOT / "docs/commands.md", "console")))


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", PAGES[0].read_text("utf-8"), re.M)
    assert sorted(ROOT / page for page in listed) == PAGES[1:]


def test_the_table_of_methods_lists_them_all():
    listed = re.findall(r"^\| \[`(\w+)`\]", (ROOT / "docs/methods.md").read_text("utf-8"), re.M)
    assert sorted(listed) == sorted(NAMES)


def test_every_public_name_is_mentioned():
    public = json.loads((ROOT / "tests/public.json").read_text())
    names = [*public["python"], *public["config"]]
    for part in ("json", "attributes"):
        names += [name for listed in public[part].values() for name in listed]
    for listed in public["flags"].values():
        names += [name if name.startswith("--") else name.upper() for name in listed]
    text = "".join(page.read_text("utf-8") for page in PAGES)
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]*)`+", text))))
    assert set(re.findall(r"\w+", " ".join(names))) - mentioned == set()


def test_the_readmes_make_targets_exist():
    targets = set(
        re.findall(
            r"\bmake ([a-z][\w-]+)(?:`|\s+#|$)", "".join(p.read_text("utf-8") for p in PAGES), re.M
        )
    )
    phony = re.search(r"\.PHONY:(.*)", (ROOT / "Makefile").read_text())[1]
    assert {"run", "test"} <= targets <= {*phony.split(), "figure1", "figure2", "figure3"}


@pytest.mark.parametrize("name", ["docs/python.md", "docs/continuous.md"])
def test_the_python_examples_run(name):
    (code,) = blocks(ROOT / name, "python")
    scope = {}
    exec(code, scope)
    assert scope["ci"].low < scope["ci"].high


def anchors(page):
    titles = re.findall(r"^#+ (.+)", re.sub(r"(?s)```.*?```", "", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for file, name in re.findall(r"`([\w/]+\.py)::(\w+)`", text):
        (path,) = [p for p in (ROOT / "returnci" / file, ROOT / "tests" / file) if p.exists()]
        assert re.search(rf"(def|class) {name}\b", path.read_text("utf-8")), f"{file}::{name}"
