"""The key `final_reward`: amounts by state, or the path of a table of them."""

import math
import os
from typing import Any

from pydantic import ValidationInfo

from returnci.config.fields import file_path, labelled
from returnci.config.kind import Finite, Kind
from returnci.core import settings
from returnci.core.errors import InputError, NotApplicable
from returnci.formats import frames, timing_columns
from returnci.solver.rules import FinalReward


def read(value: Any, info: ValidationInfo) -> Any:
    if hasattr(value, "columns"):
        return frames.as_frame(value)
    if isinstance(value, str | os.PathLike):
        if not math.isnan(settings.to_float(value)):
            raise InputError("one number names no state. Give {state: amount}, or a table's path.")
        return file_path(value, info)
    return labelled(value, lambda amount: settings.real(amount, "a final reward"))


def of_kind(given: Any, kind: Kind) -> FinalReward | None:
    if given is None:
        return None
    if not isinstance(kind, Finite):
        raise NotApplicable(
            f"a final reward needs a finite model, which kind {kind.kind} is not. Remove it.",
            "final_reward",
        )
    return timing_columns.final_reward(given)
