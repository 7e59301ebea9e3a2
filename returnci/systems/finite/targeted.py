"""A model whose runs end at a target. As in PRISM, one that never gets there costs infinitely much.

That holds for the total over a whole run, with no discount. Such a run is made to pay for ever.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnci.core.errors import InputError, NotApplicable, quote
from returnci.model.chain import Chain
from returnci.model.costs import Rows
from returnci.model.mdp import MDP
from returnci.numerics import graph, segments
from returnci.numerics.evaluation import Bellman
from returnci.numerics.segments import Floats, Mask
from returnci.solver.rules import Terms
from returnci.systems.finite.deployed import Deployed
from returnci.systems.finite.model import Model
from returnci.systems.finite.tracked import Tracked


@dataclass(frozen=True, eq=False, kw_only=True)
class Targeted(Model):
    until: str  # as the user wrote it. The terminal states are those that meet it.

    def under(self, terms: Terms) -> Deployed | Tracked:
        found = Model.under(self.totalled(terms), terms)
        if self._total(terms) and (rows := _changing_rows(found)) is not None:
            self.refuse_idling(rows, "a policy that looks at the step or the return so far")
        return found

    def _total(self, terms: Terms) -> bool:
        return terms.gamma == 1 and math.isinf(self.horizon(terms))

    def refuse_idling(self, rows: Mask, what: str) -> None:
        """For work that would take a run that goes on for ever at no cost to have ended."""
        mdp = self.mdp
        taken = Rows.of(mdp, (mdp.reward != 0).astype(np.intp)).taken(np.flatnonzero(rows))
        if (idle := taken.idle()[0]).any():
            raise NotApplicable(
                f"from state {quote(mdp.states[taken.state[idle.argmax()]])} a run can go on for "
                f"ever at no cost and never reach {quote(self.until)}, which {what} cannot allow "
                "for. Give that loop a reward, or set a horizon.",
                *("model", "until"),
            )

    def totalled(self, terms: Terms) -> "Targeted":
        """With a charge in the states from which no policy reaches the target, if it applies."""
        if not self._total(terms):
            return self
        mdp = self.mdp
        first = mdp.first_outcome[mdp.first_row]
        edges = segments.as_matrix(mdp.probability, mdp.next_state, first, len(mdp.states))
        lost = segments.spread_out(~graph.leading_to(edges, mdp.terminal), first)
        if not lost.any() or ((charged := self._charged(mdp.reward, lost)) == mdp.reward).all():
            return self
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
        if fields["policy"].later:
            return Deployed(**fields)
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
        fields["notes"] = (*fields["notes"], note)
        try:
            return Deployed(**fields)
        except NotApplicable as error:
            raise NotApplicable(f"{error} {note}", *error.key) from None


def _changing_rows(subject: Deployed | Tracked) -> Mask | None:
    """Those that a policy may take, unless it is stationary."""
    if isinstance(subject, Tracked):
        return np.bincount(subject.policy.bands.row, minlength=len(subject.mdp.row_action)) > 0
    return subject.policy.later[-1][1].weights > 0 if subject.policy.later else None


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
