"""A finite model as a source gives it, and the subject that a policy makes of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from returnci.bounds.problem import AS_GIVEN
from returnci.core.errors import NotApplicable, quote
from returnci.core.results import About, Titles
from returnci.model import ends, occupancy
from returnci.model.amounts import Batch, in_every_case
from returnci.model.costs import Rows
from returnci.model.mdp import MDP, check_horizon, check_start, horizon_notes
from returnci.model.policy import Policy, uniform
from returnci.model.schedule import induce
from returnci.numerics import graph, segments
from returnci.numerics.segments import Mask
from returnci.solver import solving
from returnci.solver.rules import INFINITE_HORIZON, Terms
from returnci.solver.stepwise import best_policy
from returnci.systems.finite.chain_subject import ChainSubject

if TYPE_CHECKING:
    from returnci.systems.finite.augmented_subject import AugmentedSubject

ONE_ACTION = "one action a state"


@dataclass(frozen=True, eq=False)
class Model:
    mdp: MDP
    title: str
    about: About = "model"
    assumptions: tuple[str, ...] = (AS_GIVEN,)
    notes: tuple[str, ...] = ()  # caveats that belong in every summary of this model
    cases: Batch | None = None  # if its cells depend on scenarios or draws, and `mdp` is their mean

    def random(self, terms: Terms) -> bool:
        """Whether some reward is a distribution. `under` is then not the way to its return."""
        final = terms.final_reward and terms.final_reward.drawn
        return bool(self.mdp.random or final or (self.cases and self.cases.random))

    def batch(self, terms: Terms) -> Batch | None:
        """The model in every scenario or draw, unless its rewards are random too."""
        if self.random(terms):
            return None
        mdp, paid = self.posed(terms), terms.final_reward
        start = None if terms.starts is None else (list(terms.start), terms.starts)
        final = (paid.states, paid.cases) if paid and paid.cases is not None else None
        return in_every_case(mdp, self.cases, terms.valuation.count, start, final)

    def under(self, terms: Terms) -> "ChainSubject | AugmentedSubject":
        return self._augmented(terms) if terms.rule.tracks else self._induced(terms)

    def _augmented(self, terms: Terms) -> "AugmentedSubject":
        from returnci.systems.finite.augmented_subject import AugmentedSubject

        mdp, rule, horizon = self.posed(terms), terms.rule, self.horizon(terms)
        if self.about == "approximation":
            rule.refuse_tracking("a grid that stands for a continuous system")
        policy = rule.tracking(mdp)
        policy.check_available(horizon)
        fields = self._fields(mdp, terms, rule.notes)
        return AugmentedSubject(policy=policy, titles=self.titles(rule.title), **fields)

    def _fields(self, mdp: MDP, terms: Terms, notes: Sequence[str]) -> dict[str, Any]:
        horizon = self.horizon(terms)
        notes = (*self.notes, *mdp.notes, *notes, *horizon_notes(mdp, horizon))
        basis = {"about": self.about, "assumptions": self.assumptions, "notes": notes}
        return {"gamma": terms.gamma, "horizon": horizon, **basis}

    def _induced(self, terms: Terms) -> ChainSubject:
        mdp, horizon = self.posed(terms), self.horizon(terms)
        rule, best = terms.rule, None
        planned_for = rule.planning_horizon(horizon)
        if rule.planned and mdp.has_choice:
            best = best_policy(mdp, terms.gamma, planned_for, terms.objective)
        policy = rule.on(mdp, horizon, lambda: best.policy if best else uniform(mdp))
        schedule = induce(mdp, policy, horizon)
        notes, ties = [*policy.notes, *_length_notes(policy, horizon)], mdp.first_row[:0]
        if best:
            ties = best.ties(schedule.first.visited(mdp)[1])
            notes += solving.tie_notes(mdp, np.flatnonzero(best.policy.weights), ties)
            notes += solving.optimum_notes(mdp, best.stationary) if best.stationary else []
        timed = bool((best and not best.stationary) or policy.later or not mdp.stationary)
        anew = timed or (best and math.isfinite(planned_for))
        agrees = rule.optimal and best and best.stationary
        title = (INFINITE_HORIZON if agrees else rule).title_at(horizon)
        titles = self.titles(title if mdp.has_choice else ONE_ACTION)
        if rule.optimal and mdp.has_choice:
            titles = titles._replace(planned_for=planned_for)
        return self.subject(
            run=schedule,
            **self._fields(mdp, terms, notes),
            titles=titles,
            mdp=mdp,
            policy=policy,
            ties=ties,
            timed=timed,
            again=(lambda other: self._induced(replace(terms, horizon=other))) if anew else None,
        )

    def posed(self, terms: Terms) -> MDP:
        """The model with the final reward of these terms, if together they pose a question."""
        mdp = terms.final_reward.on(self.mdp) if terms.final_reward else self.mdp
        check_start(mdp)
        check_horizon(mdp, self.horizon(terms))
        if terms.rule.planned and mdp.has_choice:
            terms.check_objective(mdp.reward_name)
        return mdp

    def subject(self, **fields: Any) -> ChainSubject:
        """A family that knows more about its models makes a subject of its own."""
        return ChainSubject(**fields)

    def horizon(self, terms: Terms) -> float:
        return terms.horizon or self.mdp.step_limit or math.inf

    def titles(self, policy: str) -> Titles:
        count = len(self.mdp.states)
        model = f"{self.title}, {count:,} state{'s' if count > 1 else ''}"
        if self.mdp.later:
            model += ", varying by step"
        return Titles(model, policy, self.start_title)

    @property
    def start_title(self) -> str:
        return ends.start_title(self.mdp.start, self.mdp.states)


def _length_notes(policy: Policy, horizon: float) -> tuple[str, ...]:
    if policy.listed is None or policy.listed >= horizon:
        return ()
    return (
        f"The policy's array was read as one row for each of {policy.listed:,} steps. The run is "
        "longer, so its last row holds from then on. Check `horizon` and the order of the axes.",
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Targeted(Model):
    """Its runs end at a target. As in PRISM, one that never gets there costs infinitely much.

    That holds for the total over a whole run, with no discount. Such a run is made to pay for ever.
    """

    until: str  # as the user wrote it. The terminal states are those that meet it.

    def under(self, terms: Terms) -> "ChainSubject | AugmentedSubject":
        found = Model.under(self.totalled(terms), terms)
        if self._total(terms) and (rows := _changing_rows(found)) is not None:
            self.refuse_idling("a policy that looks at the step or the return so far", rows)
        return found

    def _total(self, terms: Terms) -> bool:
        return terms.gamma == 1 and math.isinf(self.horizon(terms))

    def refuse_idling(self, what: str, rows: Mask | None = None) -> None:
        """For work that would take a run that goes on for ever at no cost to have ended."""
        mdp = self.mdp
        every = Rows.of(mdp, (mdp.reward != 0).astype(np.intp))
        taken = every if rows is None else every.taken(np.flatnonzero(rows))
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
        if not lost.any():
            return self
        charged = ends.charged(mdp.reward, lost, mdp.reward.min(), self.until)
        same = (charged == mdp.reward).all()
        return self if same else replace(self, mdp=replace(mdp, reward=charged))

    def subject(self, **fields: Any) -> ChainSubject:
        if fields["policy"].later:
            return ChainSubject(**fields)
        chain, target = fields["run"].first, quote(self.until)
        ended = np.append(self.mdp.terminal, True)[chain.origin]
        lost, chance = ~graph.leading_to(chain.matrix, ended), "0"
        if lost.any():
            try:
                chance = f"{occupancy.chance_of_entering(chain, lost, ended)[0]:.6g}"
            except NotApplicable:
                chance = "above 0"
        note = f"The probability of never reaching {target} is {chance}."
        if lost.any() and fields["gamma"] == 1 and math.isinf(fields["horizon"]):
            note += " As in PRISM, the total of such a run is infinite."
            lost = segments.spread_out(lost, chain.first)
            charged = ends.charged(chain.reward, lost, chain.reward.min(), self.until)
            fields["run"] = replace(fields["run"], first=replace(chain, reward=charged))
        fields["notes"] = (*fields["notes"], note)
        try:
            return ChainSubject(**fields)
        except NotApplicable as error:
            raise NotApplicable(f"{error} {note}", *error.key) from None


def _changing_rows(subject: "ChainSubject | AugmentedSubject") -> Mask | None:
    """Those that a policy may take, unless it is stationary."""
    if not isinstance(subject, ChainSubject):
        return np.bincount(subject.policy.bands.row, minlength=len(subject.mdp.row_action)) > 0
    return subject.policy.later[-1][1].weights > 0 if subject.policy.later else None
