"""A policy as the user names it, before it meets a model or a log."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, get_args

from returnci.core.errors import EntryError, InputError, NotApplicable, quote
from returnci.core.settings import Objective
from returnci.model import policy, policyforms
from returnci.model.amounts import Amounts
from returnci.model.expressions import Valuation
from returnci.model.mdp import MDP, paying
from returnci.model.policy import Entries, Policy
from returnci.model.tracking import TrackingPolicy
from returnci.numerics.segments import Floats

Optimal = Literal["optimal", "finite_horizon", "infinite_horizon"]
_COSTS = re.compile(r"(?<![a-z])(costs?|loss|losses|time|elapsed)(?![a-z])")
NEEDS_ENVIRONMENT = (
    "a Python policy is only run in a Gymnasium environment, by `run` and `certify`. Give a table "
    "of its actions instead."
)


def needs_stationary(what: str) -> NotApplicable:
    return NotApplicable(
        f"{what} needs a policy that is the same at every step. Use `infinite_horizon`, or a "
        "table with no `step` column.",
        "policy",
    )


def _in_the_config(entry: int, problem: str) -> InputError:
    return InputError(problem, "policy")


@contextmanager
def placing(fault: Callable[[int, str], InputError]) -> Iterator[None]:
    """Give an error the place of its entry, or else that of the first."""
    try:
        yield
    except EntryError as error:
        raise fault(error.index, error.problem) from None
    except InputError as error:
        raise fault(0, str(error)) from None


@dataclass(frozen=True, eq=False)
class Rule:
    """`given` holds a table's `Entries`, a gain, or any array or mapping that `as_policy` reads.

    `fault(entry, problem)` makes the error that names the place of an entry.
    """

    kind: Literal[
        "optimal",
        "finite_horizon",
        "infinite_horizon",
        "epsilon_greedy",
        "uniform",
        "logged",
        "target",
        "table",
        "array",
        "linear",
        "python",
    ]
    title: str
    epsilon: float = 0.0
    given: Any = None
    fault: Callable[[int, str], InputError] = _in_the_config
    notes: tuple[str, ...] = ()
    greedy: Optimal = "optimal"  # what an epsilon-greedy policy does when it does not explore

    @property
    def optimal(self) -> bool:
        """Whether it is an optimum of the model that it meets, for some horizon."""
        return self.kind in get_args(Optimal)

    @property
    def planned(self) -> bool:
        """Whether it depends on such an optimum."""
        return self.optimal or self.kind == "epsilon_greedy"

    def planning_horizon(self, horizon: float) -> float:
        """The horizon over which that optimum has the best mean, in a run of so many steps."""
        kind = self.kind if self.optimal else self.greedy
        if kind == "finite_horizon" and math.isinf(horizon):
            problem = "`finite_horizon` needs a finite horizon. Set `horizon`, or use `optimal`."
            raise NotApplicable(problem, "policy")
        return math.inf if kind == "infinite_horizon" else horizon

    def title_at(self, horizon: float) -> str:
        """Its title in a run of so many steps, which says what `optimal` then means."""
        if not self.optimal or math.isinf(horizon):
            return self.title
        # A stationary optimum need not be the best policy for a finite horizon.
        by_step = math.isfinite(self.planning_horizon(horizon))
        return FINITE_HORIZON.title if by_step else "infinite-horizon optimum"

    def stationary(self) -> "Rule":
        """The same rule, with `optimal` taken to mean the infinite-horizon optimum."""
        if self.kind == "optimal":
            return INFINITE_HORIZON
        return replace(self, greedy="infinite_horizon") if self.greedy == "optimal" else self

    @property
    def tracks(self) -> bool:
        """Whether it looks at the return so far. Then `tracking` reads it, and `on` refuses it."""
        return policyforms.tracks(self.given)

    def tracking(self, mdp: MDP) -> TrackingPolicy:
        with placing(self.fault):
            return policyforms.as_tracking(mdp, self.given)

    def refuse_tracking(self, what: str) -> None:
        if self.tracks:
            raise NotApplicable(
                f"{what} cannot take a policy that looks at the return so far. Use one with no "
                "`earned` column, as from `returnci optimize --memory step`.",
                "policy",
            )

    def refuse_steps(self, what: str) -> None:
        """Refuse a policy that is seen to vary by step before it meets a model."""
        if isinstance(given := self.given, Entries) and given.steps is not None:
            pairs = set(zip(given.states, given.steps.tolist(), strict=True))
            if len(pairs) > len(set(given.states)):
                raise needs_stationary(what)

    def on(self, mdp: MDP, horizon: float, optimal: Callable[[], Policy]) -> Policy:
        """The policy in a finite model. `optimal` is called only if the optimum is needed."""
        self.refuse_tracking("this command")
        match self.kind:
            case "optimal" | "finite_horizon" | "infinite_horizon":
                return optimal()
            case "epsilon_greedy":
                return policy.epsilon_greedy(mdp, optimal(), self.epsilon)
            case "uniform":
                return policy.uniform(mdp)
            case "logged" | "target":
                problem = f"only a log has a {self.kind} policy. Use `optimal`, or a table."
                raise InputError(problem, "policy")
            case "python":
                raise InputError(NEEDS_ENVIRONMENT, "policy")
            case "linear":
                problem = "a linear policy needs a linear_gaussian model. Choose another."
                raise InputError(problem, "policy")
        with placing(self.fault):
            found = policyforms.as_policy(mdp, self.given, horizon)
        return replace(found, notes=found.notes + self.notes)


OPTIMAL = Rule("optimal", "optimal policy")
FINITE_HORIZON = Rule("finite_horizon", "best policy for the horizon")
INFINITE_HORIZON = Rule("infinite_horizon", OPTIMAL.title)
UNIFORM = Rule("uniform", "uniform policy")
TARGET = Rule("target", "policy of the target propensities")
LOGGED = Rule("logged", "logged policy")


@dataclass(frozen=True, eq=False)
class FinalReward:
    """Amounts by label. `fault` is as in `Rule`."""

    states: Sequence[Any]
    amounts: Floats
    fault: Callable[[int, str], InputError]
    notes: tuple[str, ...] = ()
    cases: Floats | None = None  # (cases, states), of which `amounts` is the mean
    drawn: Amounts | None = None  # if some are distributions, of which those hold the means

    def on(self, mdp: MDP) -> MDP:
        with placing(self.fault):
            found = paying(mdp, self.states, self.amounts)
            if self.drawn and self.cases is None:
                from returnci.model.sealed import sealed

                found = sealed(self.drawn.drawn(), partial(paying, mdp, self.states), final=True)
        return replace(found, notes=found.notes + self.notes)


@dataclass(frozen=True, eq=False)
class Terms:
    """What makes a return of a model or a log. None leaves the horizon or the start its own."""

    rule: Rule
    gamma: float
    horizon: float | None = None
    objective: Objective = "maximize"
    start: Any = None
    final_reward: FinalReward | None = None
    default_objective: bool = False  # whether the user named none
    valuation: Valuation = field(default_factory=Valuation)
    starts: Floats | None = None  # (cases, states), if `start` is a mapping that holds their mean
    independent: Callable[[], "Terms"] | None = None  # gives the same terms, with other draws

    def case(self, index: int) -> "Terms":
        """Those of one scenario or draw."""
        start, paid = self.start, self.final_reward
        if self.starts is not None and isinstance(start, Mapping):
            start = dict(zip(start, self.starts[index % len(self.starts)], strict=True))
        if paid and paid.cases is not None:
            amounts, drawn = paid.cases[index % len(paid.cases)], paid.drawn
            paid = replace(paid, amounts=amounts, cases=None, drawn=drawn and drawn.case(index))
        own = self.valuation.case(index)
        return replace(self, start=start, final_reward=paid, valuation=own, starts=None)

    def check_objective(self, reward_name: str) -> None:
        """For work that chooses actions. What is called a cost is not maximised unasked."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", reward_name).lower()
        if self.default_objective and _COSTS.search(words):
            raise InputError(
                f"the reward is {quote(reward_name)}, and no `objective` is given. Set "
                "`objective: minimize` if less is better, or else `objective: maximize`.",
                "objective",
            )
