"""A user who follows the README or a page of the guide sees what it shows."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guide/*.md"))]
BLOCK = re.compile(r"(?:Save this as `([^`]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.S | re.M)
SESSION = re.compile(r"^\$ returnci (.+)\n((?:(?!\$).*\n)*)", re.M)
NUMBER = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?")
EXIT_CODES = {
    "^Error": 2,
    "^(Refuted|Undecided|Alarm|Fails)|So no policy is within delta": 3,
    "": 0,
}
# Figures take most of a command's time, and change nothing that is printed.
DRAWING = ("run", "compare", "optimize", "monitor", "sweep", "fit")


def words_and_numbers(text):
    numbers = [float(found.replace(",", "")) for found in NUMBER.findall(text)]
    return NUMBER.sub("#", text).split(), numbers


def begins(printed, shown):
    """Whether the one text begins with the other. The last digits depend on the machine."""
    (all_words, all_numbers), (words, numbers) = map(words_and_numbers, (printed, shown))
    close = all_numbers[: len(numbers)] == pytest.approx(numbers, rel=0.03)
    return close and all_words[: len(words)] == words


def type_in(cli, command, shown):
    """A page may show only the start of the output, and skip lines of it with `...`."""
    arguments = shlex.split(command)
    assert shown or arguments[0] == "init"
    code = next(code for pattern, code in EXIT_CODES.items() if re.search(pattern, shown))
    result = cli(*arguments, *["--no-plots"] * (arguments[0] in DRAWING), code=code)
    printed = result.stderr if code == 2 else result.stdout
    first, *later = re.split(r"^\.\.\.\n", shown, flags=re.M)
    assert begins(printed, first), printed
    lines = printed.splitlines(keepends=True)
    for part in later:
        assert any(begins("".join(lines[at:]), part) for at in range(len(lines))), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_can_be_followed_in_an_empty_folder(cli, configs, in_a_thread, page):
    text, scope = page.read_text("utf-8"), {}
    if "init prism" in text:
        pytest.importorskip("stormpy")
    if " configs/" in text:
        shutil.copytree(configs, "configs")
    for file, language, content in BLOCK.findall(text):
        if file:
            Path(file).write_text(content)
        elif language == "python":
            exec(content, scope)
        elif language == "console":
            for command, shown in SESSION.findall(content):
                type_in(cli, command, shown)


def test_init_writes_the_files_of_the_first_run(cli):
    blocks = BLOCK.findall((ROOT / "docs/guide/first-run.md").read_text("utf-8"))
    typed = {file: content for file, _, content in blocks}
    cli("init", "fleet")
    assert Path("fleet.csv").read_text() == typed["fleet.csv"]
    written = yaml.safe_load(Path("fleet.yaml").read_text())
    assert written == {**yaml.safe_load(typed["fleet.yaml"]), "delta": 0.05}
