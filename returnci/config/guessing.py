"""A quick look into a config, before any library is loaded, to begin Storm's build early.

Only speed rests on it: see `formats/ahead.py`.
"""

from contextlib import suppress
from pathlib import Path

import yaml

_SHORT = 5_000  # Speed only: the longest config that is parsed twice, in bytes.
_LANGUAGES = (".prism", ".pm", ".nm", ".sm", ".jani")


def build_ahead(words: list[str]) -> None:
    """`words` are the command's arguments."""
    with suppress(Exception):  # Any fault is for the real reading of the config to name.
        path = Path(words[1])
        if not path.is_file() or path.stat().st_size > _SHORT or "model." in " ".join(words[2:]):
            return
        config = yaml.load(path.read_bytes(), yaml.BaseLoader)
        model = {key: each for key, each in config["model"].items() if each not in ("", "null")}
        file = (path.parent / model["path"]).resolve()
        if model["kind"] == "prism" and file.suffix in _LANGUAGES and file.is_file():
            from returnci.formats import ahead, files, storm

            constants = {name: text.lower() for name, text in model.get("constants", {}).items()}
            reward, until = model.get("reward"), model.get("until")
            request = storm.Request(file, files.read_text(file), constants, reward, until)
            named = words[0] == "optimize" or "start" in config or file.suffix == ".jani"
            ahead.begin(request, named)
