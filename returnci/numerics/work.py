"""A budget counted in operations, not seconds, so that results repeat."""

from dataclasses import dataclass

from returnci.core.errors import NotApplicable

# What `budget: 1` allows. An operation takes about a nanosecond.
OPERATIONS = 1e10
# What one step of a recursion costs before any arithmetic.
STEP_COST = 25_000


@dataclass
class Work:
    left: float

    def spend(self, operations: float) -> None:
        self.left -= operations


class OverBudget(NotApplicable):
    """Not even a first pass over the run fits in the budget."""


def out_of_budget(budget: float) -> str:
    return f"The work budget ran out; ask for more with `budget: {10 * budget:g}`."
