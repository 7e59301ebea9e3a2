"""The manual's commands, code and links work, and the output that it shows is real."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from returnci.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def words_and_numbers(text):
    numbers = [float(found.replace(",", "")) for found in NUMBER.findall(text)]
    return NUMBER.sub("#", text).split(), numbers


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md", "docs/commands.md"])
def test_the_commands_print_what_is_shown(cli, configs, name):
    """A page may show only the start of the output. The last digits depend on the machine."""
    page = ROOT / name
    shutil.copytree(configs, "configs")
    saved = re.findall(r"Save this as `(.+)`:\n\n```\w+\n([^`]*)```", page.read_text("utf-8"))
    for file, content in saved:
        Path(file).write_text(content)
    sessions = re.findall(
        r"^\$ returnci (.+)\n((?:(?!\$).*\n)*)", "".join(blocks(page, "console")), re.M
    )
    assert sessions
    for command, shown in sessions:
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == (3 if shown.startswith("Refuted") else 0), result.output
        (words, numbers), (printed, found) = map(words_and_numbers, (shown, result.stdout))
        assert words and printed[: len(words)] == words
        assert found[: len(numbers)] == pytest.approx(numbers, rel=0.03)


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
