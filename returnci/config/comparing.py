"""What `compare` asks of two configs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from returnci.config import schema
from returnci.config.loading import Loaded, by_position, load
from returnci.config.schema import Config
from returnci.core import settings
from returnci.core.compared import Arm, Compared
from returnci.core.errors import InputError, at_key
from returnci.core.settings import Objective, Question
from returnci.pipeline.compare import Candidate, Limit, comparison
from returnci.samples import listed
from returnci.solver.rules import LOGGED, Terms


def compare(new: Loaded | Candidate, old: Loaded | Candidate, limit: Limit | None) -> Compared:
    """A list of returns has no config, and comes as a `Candidate`."""
    both = [_directed(each, limit) if isinstance(each, Loaded) else each for each in (new, old)]
    first, second = (_candidate(each) if isinstance(each, Loaded) else each for each in both)
    found = comparison(first, second, limit)
    return replace(found, new=_recorded(found.new, both[0]), old=_recorded(found.old, both[1]))


def from_python(
    new: Any, old: Any, keys: Mapping[str, Any], limit: Limit | None, paired: bool
) -> tuple[Loaded | Candidate, Loaded | Candidate]:
    """The `keys` that are not None apply to both."""
    given, lists = {k: v for k, v in keys.items() if v is not None}, {}
    question = Question(
        settings.delta(given.get("delta", 0.05)),
        confidence=settings.confidence(given["confidence"]) if "confidence" in given else None,
        objective=settings.choice(
            given.get("objective", limit.objective if limit else "maximize"),
            *("objective", get_args(Objective)),
        ),
    )
    for name, each in (("new", new), ("old", old)):
        if listed.holds_returns(each):
            with at_key(prefix=f"{name}: "):
                lists[name] = listed.from_python(each, None, None, None)
    sizes = {len(each.returns) for each in lists.values()}
    if paired and (len(lists) < 2 or len(sizes) > 1):
        raise InputError(
            "paired=True needs two lists of the same length. Files are paired by a `seed` column."
        )

    def read(name: str, source: Any) -> Loaded | Candidate:
        if name not in lists:
            return load(by_position(source), [f"{key}={getattr(question, key)}" for key in given])
        seeds = np.arange(*sizes) if paired else None
        return Candidate(name, replace(lists[name], seeds=seeds), question)

    return read("new", new), read("old", old)


def _directed(loaded: Loaded, limit: Limit | None) -> Loaded:
    """`objective` says which is better. Where it chooses no policy, a limit may stand for it."""
    config = loaded.config
    if "objective" in config.model_fields_set:
        return loaded
    if limit is not None and (config.model.recorded or config.policy.is_agent):
        return replace(loaded, config=config.model_copy(update={"objective": limit.objective}))
    with loaded.origin.locating():
        Terms(LOGGED, config.gamma, default_objective=True).check_objective(_reward_name(config))
    return loaded


def _reward_name(config: Config) -> str:
    columns = getattr(config.model, "columns", None) or {}
    names = columns.get("reward"), columns.get("return"), getattr(config.model, "rewards", None)
    return next((name for name in (*names, config.label) if isinstance(name, str)), "")


def _candidate(loaded: Loaded) -> Candidate:
    config = loaded.config
    with loaded.origin.locating():
        subject = config.subject()
    return Candidate(config.name, subject, config.question, loaded.origin.locating)


def _recorded(arm: Arm, given: Loaded | Candidate) -> Arm:
    if isinstance(given, Candidate):
        return arm
    config = schema.resolved_config(given.config, arm.setting.horizon)
    return replace(arm, config=config, provenance=schema.provenance(given.config))
