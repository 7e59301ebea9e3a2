"""A policy from a user's file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from returnci.core.errors import EntryError, InputError
from returnci.formats.csvfile import read_csv
from returnci.formats.files import read_array
from returnci.model.mdp import MDP
from returnci.model.policy import Policy, as_policy, from_entries


def from_csv(mdp: MDP, path: Path) -> Policy:
    cells = read_csv(path, ("state", "action"), ("probability",), "policy")
    states, actions = cells.labels("state"), cells.labels("action")
    weighted = "probability" in cells.columns
    chances = cells.numbers("probability") if weighted else np.ones(len(states))
    try:
        policy = from_entries(mdp, states, actions, chances)
    except EntryError as error:
        raise cells.fault(error.index, None, error.problem) from None
    return replace(policy, notes=policy.notes + cells.notes)


def from_npz(mdp: MDP, path: Path, key: str) -> Policy:
    array = read_array(path, key, "policy", "key")
    try:
        return as_policy(mdp, array)
    except InputError as error:
        raise InputError(f"{path}: {error}", "policy", "key") from None
