"""`report.html`: one file with the answer and the figures, which asks for nothing else."""

import base64
import html
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from returnci.core import stored
from returnci.core.json_data import plain
from returnci.output.markup import Html, tag

_CONFIG = 4_000  # Looks only: the most characters of a config that are shown.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# For each file that repeats a result, the resolved config and its provenance.
Sources = Mapping[str, tuple[Mapping[str, Any], Mapping[str, Any] | None]]


class Page(Html):
    whole = True

    def facts(self, named: Mapping[str, str]) -> None:
        super().facts({**named, "Assumes": ""})

    def assumptions(self, sentences: Sequence[str]) -> None:
        self.section("What it assumes")
        self.items(sentences)

    def figure(self, name: str, caption: str) -> None:
        if self.folder and (path := self.folder / f"{name}.png").exists():
            source = f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"
            image = f'<img src="{source}" alt="{html.escape(caption)}">'
            self.add(image + tag("figcaption", caption), "<figure>{}</figure>")


def write(folder: Path, result: object, sources: Sources, command: str) -> None:
    """The folder must hold the figures already. `command` repeats the result from the sources."""
    name = " against ".join(config["name"] for config, _ in sources.values())
    (body := Page(folder)).summarise(result)
    (foot := Page()).section("To repeat it")
    names: dict[str, str] = {}
    for file, (config, provenance) in sources.items():
        assert provenance
        names |= stored.paths_in(config, provenance["inputs"])
        _repeating(foot, file, config, provenance, names)
    foot.prose(f"Then run: {command}")
    escaped = {html.escape(path): html.escape(short) for path, short in names.items()}
    style = Path(__file__).with_suffix(".css").read_text("utf-8")
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        tag("title", name),
        f"<style>\n{style}</style>\n</head>\n<body>",
        tag("h1", name),
        stored.shortened(body.markup, escaped),
        f"{foot.markup}</body>\n</html>\n",
    ]
    (folder / "report.html").write_text("\n".join(lines), "utf-8")


def _repeating(out: Page, file: str, config: Any, provenance: Any, names: dict[str, str]) -> None:
    """The page is made to be sent, and an option may be a password under any name."""
    own = plain({key: value for key, value in config.items() if key != "sweep"})
    bare = stored.without_options(own, every=True)
    shown = as_yaml(stored.shortened(bare, names))
    steps = f"Save the config below as {file}, where its paths lead to the inputs."
    if len(shown) > _CONFIG:
        steps, shown = f"The config is too long for this page. Use its folder's {file}.", ""
    elif bare != own:
        steps = f"The text of options is hidden on this page. Use its folder's {file}."
    out.prose(steps)
    out.add(tag("pre", shown))
    versions = ", ".join(f"{name} {version}" for name, version in provenance["versions"].items())
    inputs = (f"{names.get(path, path)} ({each})" for path, each in provenance["inputs"].items())
    out.facts({"Versions": versions, "Seed": str(provenance["seed"]), "Inputs": "; ".join(inputs)})


def as_yaml(keys: Mapping[str, Any]) -> str:
    return yaml.safe_dump(plain(keys), sort_keys=False, default_flow_style=None)
