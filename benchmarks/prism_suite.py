"""Models of the PRISM benchmark suite, with Storm's answers. PRISM_MODELS names their folder."""

import os
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from returnci.formats import model_checker
from returnci.systems.finite.model import Model

FOLDER = "PRISM_MODELS"


@dataclass(frozen=True)
class Case:
    file: str
    reward: str | None
    goal: str  # in Storm's property language
    objective: str | None = None  # of the policy whose quantiles are asked for; None in a chain
    constants: dict[str, int] = field(default_factory=dict)
    start: str | None = None

    @property
    def title(self) -> str:
        return ", ".join([f"`{self.file}`", *(f"{k}={v}" for k, v in self.constants.items())])

    @property
    def path(self) -> Path:
        return Path(os.environ[FOLDER], self.file)

    def written(self, folder: str) -> dict:
        """The fields, with the path of a copy that has one start, as Storm's quantile needs."""
        text = self.path.read_text()
        if self.start:
            text = re.sub(r"(?ms)^init\b.*?^endinit", f"init {self.start} endinit", text)
        Path(folder, self.file).write_text(text)
        return asdict(self) | {"path": str(Path(folder, self.file))}

    def model(self) -> Model:
        return model_checker.load(self.path, self.constants, self.reward, self.goal, self.start)


# The state of Herman's ring with the longest mean: three tokens, evenly spaced.
_WORST = " & ".join(f"x{n}={bit}" for n, bit in enumerate("0010110100101", 1))
CASES = [
    Case("leader_sync4_3.pm", "num_rounds", '"elected"'),
    Case("coin2.nm", "steps", '"finished"', "minimize", {"K": 2}),
    Case("coin2.nm", "steps", '"finished"', "minimize", {"K": 16}),
    Case("coin4.nm", "steps", '"finished"', "maximize", {"K": 2}),
    Case("firewire.nm", "time", '"done"', "maximize", {"delay": 3}),
    Case("herman13.pm", "steps", '"stable"', start=_WORST),
    Case("wlan2.nm", "time", "s1=12 & s2=12", "maximize", {"COL": 0}),
    Case("csma3_2.nm", "time", '"all_delivered"', "maximize"),
    Case("egl.pm", "messages_A_needs", "phase=4", constants={"N": 5, "L": 8}),
    Case("nand.pm", None, "s=4", constants={"N": 40, "K": 1}),
]


def at(file: str, **constants: int) -> Case:
    return replace(next(case for case in CASES if case.file == file), constants=constants)


# For whole commands: each model, and a larger setting at which Storm's script takes a few seconds.
# Storm answers on `nand.pm` only if its reward z/N is exact in binary, so N is a power of 2.
_BOTH = [
    *(at("coin2.nm", K=2), at("coin2.nm", K=24), at("coin4.nm", K=2)),
    *(at("firewire.nm", delay=3), at("firewire.nm", delay=36)),
    *(at("wlan2.nm", COL=0), at("wlan2.nm", COL=16), at("csma3_2.nm")),
]
FOR_RUN = [
    *(*_BOTH, at("coin4.nm", K=6), at("leader_sync4_3.pm"), at("herman13.pm")),
    *(at("egl.pm", N=5, L=2), at("egl.pm", N=6, L=4)),
    *(at("nand.pm", N=16, K=1), at("nand.pm", N=32, K=1)),
]
FOR_OPTIMIZE = [*_BOTH, at("coin4.nm", K=3)]
LARGEST = at("nand.pm", N=40, K=1)
