"""A model whose runs end at a target. As in PRISM, one that never gets there costs infinitely much.

That holds for the total over a whole run, with no discount. Such a run is made to pay for ever.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.core.errors import InputError, NotApplicable, quote
from returnci.model.chain import Chain
from returnci.model.mdp import MDP
from returnci.numerics import graph, segments
from returnci.numerics.evaluation import Bellman
from returnci.numerics.segments import Floats, Mask
from returnci.solver.rules import Terms
from returnci.systems.finite.deployed import Deployed
from returnci.systems.finite.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Targeted(Model):
    until: str  # as the user wrote it. The terminal states are those that meet it.

    def under(self, terms: Terms) -> Deployed:
        return Model.under(self.totalled(terms), terms)

    def totalled(self, terms: Terms) -> "Targeted":
        """With a charge in the states from which no policy reaches the target, if it applies."""
        if terms.gamma < 1 or math.isfinite(self.horizon(terms)):
            return self
        mdp = self.mdp
        first = mdp.first_outcome[mdp.first_row]
        edges = segments.as_matrix(mdp.probability, mdp.next_state, first, len(mdp.states))
        lost = ~graph.leading_to(edges, mdp.terminal)
        if not lost.any():
            return self
        charged = self._charged(mdp.reward, segments.spread_out(lost, first))
        return replace(self, mdp=replace(mdp, reward=charged))

    def _charged(self, reward: Floats, lost: Mask) -> Floats:
        if reward.min() < 0:
            raise InputError(
                f"a run may never reach {quote(self.until)}, and with negative rewards its total "
                "has no meaning in PRISM. Set a horizon or a gamma below 1, or widen `until`.",
                *("model", "until"),
            )
        # Any positive amount will do. This one keeps the rewards on their lattice.
        return np.where(lost, reward.max() or 1.0, reward)

    def subject(self, **fields: Any) -> Deployed:
        chain, target = fields["chain"], quote(self.until)
        lost = ~graph.leading_to(chain.matrix, _ended(chain, self.mdp))
        note = f"The probability of never reaching {target} is 0."
        if lost.any():
            chance = _chance_of(chain, self.mdp, lost)
            note = f"The probability of never reaching {target} is {chance}."
        if lost.any() and fields["gamma"] == 1 and math.isinf(fields["horizon"]):
            note += " As in PRISM, the total of such a run is infinite."
            charged = self._charged(chain.reward, segments.spread_out(lost, chain.first))
            fields["chain"] = replace(chain, reward=charged)
        try:
            return Deployed(**fields | {"notes": (*fields["notes"], note)})
        except NotApplicable as error:
            raise NotApplicable(f"{error} {note}", *error.key) from None


def _ended(chain: Chain, mdp: MDP) -> Mask:
    return np.append(mdp.terminal, True)[chain.origin]


def _chance_of(chain: Chain, mdp: MDP, lost: Mask) -> str:
    """That of entering a lost state, in words."""
    decided = lost | _ended(chain, mdp)
    entering = (chain.matrix @ lost.astype(float)) * ~decided
    equation = Bellman(chain.matrix, entering, 1.0, decided, float(entering.max()), entering)
    try:
        chances = equation.polish(equation.solve(0.0)).values
    except NotApplicable:
        return "above 0"
    return f"{chain.start @ (chances + lost):.6g}"
