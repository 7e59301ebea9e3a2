"""What limits an answer from a log. These figures explain the width and guarantee nothing."""

from dataclasses import dataclass

import numpy as np

from returnci.core.errors import listing, quote
from returnci.numerics import segments
from returnci.numerics.segments import Floats
from returnci.samples.evidence import Evidence
from returnci.samples.log import Knowledge

# Only the notes rest on the numbers in this file.
_MOST_STEPS, _NAMED = 2_000, 3


@dataclass(frozen=True, eq=False)
class Gaps:
    """By state, under the policy."""

    samples: Floats
    visits: Floats  # discounted, in one run of the counted model
    unseen: Floats  # the most probability of an outcome that the log lacks
    share: Floats  # of the probability that the sets leave open along a run


def gaps(evidence: Evidence) -> Gaps:
    sets = evidence.sets
    chance = evidence.frequency * segments.spread_out(sets.weight, sets.boxes.first)
    target = np.minimum(sets.target, sets.size)
    flow = segments.as_matrix(chance, target, sets.first_entry, sets.size + 1).T
    here = np.bincount(evidence.start.states, evidence.start.estimate, sets.size)
    visits = np.zeros(sets.size)
    for _ in range(int(min(evidence.horizon, _MOST_STEPS))):
        visits += here
        here = evidence.gamma * (flow @ here)[:-1]
        if here.sum() < 1e-6:
            break
    open_mass = visits * sets.mixed(1 - segments.sums(sets.boxes.lower, sets.boxes.first))
    samples = segments.sums(sets.samples, sets.first_row)
    return Gaps(samples, visits, sets.mixed(sets.unseen), open_mass / (open_mass.sum() or 1))


def advice(evidence: Evidence, found: Gaps, known: Knowledge, alpha: float) -> list[str]:
    sets = evidence.sets
    most = [s for s in np.argsort(-found.share, kind="stable")[:_NAMED] if found.share[s] > 0]
    needs = ", ".join(
        f"{quote(sets.states[s])} ({found.samples[s]:,} samples, {found.share[s]:.0%} of the doubt)"
        for s in most
    )
    notes = [f"More data would help most in state {needs}."] if most else []
    blank = sets.row_state[sets.samples == 0]
    if len(blank := blank[found.visits[blank] > 0]):
        notes.append(
            f"The log never shows what the policy does in state "
            f"{listing((sets.states[s] for s in blank), _NAMED)}, so anything may follow there."
        )
    if (elsewhere := evidence.start.box.upper[-1]) > alpha / 10:
        notes.append(
            f"Up to {100 * elsewhere:.3g}% of runs may start where no logged episode did. "
            "Give `start` if you know it."
        )
    risk = float(found.visits @ found.unseen)
    if risk < alpha / 10:
        return notes
    remedies = []
    if not known.listed and known.support is None:
        remedies.append("`states`, if you can list them all (a new one may pay the worst for ever)")
    if known.support is None:
        remedies.append("`support`, the transitions that are possible")
    if known.rewards == "random":
        remedies.append("`rewards: fixed` or `rewards: terminal`, if either is true")
    helps = f" It would help to give {'; '.join(remedies)}." if remedies else ""
    chance = f"Up to about {100 * risk:.2g}% of runs" if risk < 0.99 else "Any run"
    return [*notes, f"{chance} may meet an outcome that is not in the log.{helps}"]
