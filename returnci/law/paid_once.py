"""The exact law of a reward that is paid only as a run finishes, on a chain with no loop.

A run meets each state at most once, so one pass forward gives the chance of meeting each. The
return is the reward of the outcome by which the run finishes. Nothing is subtracted.
"""

import numpy as np
from scipy import sparse

from returnci.core.allowances import allowance
from returnci.law.envelope import Atoms
from returnci.model.chain import Chain
from returnci.numerics import graph, segments
from returnci.numerics.rounding import dot_error


def law_of(chain: Chain) -> Atoms | None:
    """With no discount and no horizon. None for any other kind of chain."""
    if not chain.pays_only_into(chain.finished):
        return None
    going, part = ~chain.finished.take(chain.next_state), graph.components(chain.matrix)
    place = part.max() - part
    source, target = segments.spread_out(place, chain.first), place.take(chain.next_state[going])
    if (target == source[going]).any():
        return None
    # Only finished states share a place, and nothing is carried into those.
    met = np.bincount(place, chain.start).astype(float)
    into = sparse.csr_array((chain.probability[going], (target, source[going])), (len(met),) * 2)
    graph.substitute(into, met, met)
    here = segments.spread_out(np.where(chain.finished, chain.start, met[place]), chain.first)
    rewards, which = np.unique(chain.reward[~going], return_inverse=True)
    mass = np.bincount(which, (here * chain.probability)[~going]).astype(float)
    # A term meets each outcome at most once in a row's sum, a state's, a reward's and a tail's.
    error = dot_error(4.0 * len(going) + 5 * chain.size)
    return Atoms(rewards, rewards, mass, allowance("paid once: rounding of the mass", error))
