"""What `certify` asks of a config, and the record of what it was that got the verdict."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from returnci.bounds.subject import Subject
from returnci.config import schema
from returnci.config.kinds.recorded import Returns
from returnci.config.loading import Loaded
from returnci.config.policies import Python
from returnci.config.schema import Config
from returnci.core.errors import InputError, NotApplicable
from returnci.core.results import Certificate
from returnci.core.stored import digest
from returnci.formats import user_code
from returnci.pipeline.certify import Gate, by_group, certificate
from returnci.samples.simulator import Simulator

# One missed run is replayed as a check, and one more for so many runs. No verdict rests on it.
_RUNS_A_REPLAY, _MOST_REPLAYS = 50, 5
_NO_GROUPS = (
    "--by needs a table with a row for each run, which has its return and its group. Write one, or "
    "certify each group by itself: passing all of them needs no correction."
)
_NO_REPLAY = (
    "A missed run went otherwise when its seed was replayed. The agent or the environment draws "
    "from a generator of its own, or the agent samples for several copies at once."
)


def certify(loaded: Loaded, gate: Gate, by: str | None = None, keep: bool = False) -> Certificate:
    """With `keep`, Ctrl-C ends an agent's runs and gives a certificate that claims nothing."""
    config, kind = loaded.config, loaded.config.model
    with loaded.origin.locating():
        if by is not None:
            if not isinstance(kind, Returns):
                raise NotApplicable(_NO_GROUPS)
            groups = kind.groups(config.terms(), by, gate.sequential)
            found = by_group(groups, f"{kind.path.name}, by {by}", config.question, gate)
            return replace(found, provenance=schema.provenance(config))
        subject, provenance = recorded(config, partial(_subject, config, gate))
        found = certificate(subject, config.question, gate, keep=keep)
        if isinstance(subject, Simulator) and not found.withheld:
            with suppress(KeyboardInterrupt):  # The verdict is complete.
                found = replace(found, notes=(*found.notes, *_replayed(subject, found)))
        return replace(found, provenance=provenance)


def _subject(config: Config, gate: Gate) -> Subject:
    if gate.sequential and isinstance(config.model, Returns) and config.copies is None:
        return config.model.listed(config.terms(), growing=True)
    return config.subject()


def recorded(config: Config, make: Callable[[], Subject]) -> tuple[Subject, dict[str, Any]]:
    """With its provenance, taken at once, since a checkpoint may be replaced during the runs."""
    with user_code.reading(config.policy.is_agent) as opened:
        subject = make()
    found, policy = schema.provenance(config), config.policy
    if not policy.is_agent:
        return subject, found
    files = [path for path, key in schema.named_files(config) if key[0] == "policy"]
    if isinstance(policy, Python) and policy.path is None:
        installed = getattr(sys.modules[policy.function.partition(":")[0]], "__file__", None)
        files += [Path(installed)] if installed else []
    known = found["inputs"]
    hashes = {name: known.get(name) or digest(Path(name)) for name in map(str, files + opened)}
    code = {name: each for name, each in hashes.items() if name.endswith(".py")}
    weights = {name: each for name, each in hashes.items() if name not in code}
    return subject, found | {"inputs": known | hashes, "code": code, "weights": weights}


def _replayed(agent: Simulator, found: Certificate) -> list[str]:
    """A note, unless the worst of the missed runs come again."""
    earned = dict(zip(found._runs["seed"], found._runs["return"], strict=True))
    count = min(1 + len(earned) // _RUNS_A_REPLAY, _MOST_REPLAYS)
    seeds = (found.missed_seeds or ())[:count]
    same = all(math.isclose(agent.replay(seed), earned[seed], rel_tol=1e-6) for seed in seeds)
    return [] if same else [_NO_REPLAY]


def replay(loaded: Loaded, seed: int) -> float:
    """What the agent's run with this seed earns."""
    if not loaded.config.policy.is_agent:
        raise InputError("--replay runs an agent, and this config has none. Leave it out.")
    with loaded.origin.locating():
        agent = loaded.config.subject()
        assert isinstance(agent, Simulator)
        return agent.replay(seed)
