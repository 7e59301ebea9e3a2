"""What a user of Storm would write for a quantile of a total reward. It imports stormpy alone.

As a program, it takes `prism_suite.Case.written` as JSON, and prints the answer to
`mean`, to `fixed` for the 95% quantile under the mean-optimal policy, or to `best` for the least.
"""

import json
import sys
from types import SimpleNamespace

import stormpy


class Built:
    def __init__(self, fields):
        case = SimpleNamespace(**fields)
        stormpy.developer.set_log_level(stormpy.developer.LogLevel.OFF)
        program = stormpy.parse_prism_program(case.path, prism_compatibility=True)
        self.program, _ = stormpy.instantiate_constants(program, case.constants)
        self.case, self.way = case, (case.objective or "")[:3]
        name = f'{{"{case.reward}"}}' if case.reward else ""
        self.average = self.parsed(f"R{name}{self.way}=? [F ({case.goal})]")
        self.model = stormpy.build_model(self.program, self.average)

    def parsed(self, formula):
        return stormpy.parse_property(formula, self.program)

    def mean(self, follow=False):
        """With `follow`, the model becomes the chain of the policy that has this mean."""
        solved = stormpy.model_checking(self.model, self.average, extract_scheduler=follow)
        mean = float(solved[self.model.initial_states[0]])
        if follow:
            self.model = self.model.apply_scheduler(solved.get_scheduler(), True)
        return mean

    def quantile(self, level):
        """A function that works it out."""
        model, x = self.model, f"quantile{1000 * level:.0f}"  # Storm wants a new name each time.
        # A bound needs a reward structure with a name.
        model.add_reward_model(f"paid_{x}", model.get_reward_model(self.case.reward or ""))
        operator = "Pmax" if model.is_nondeterministic_model else "P"
        path = f'F{{"paid_{x}"}}<={x} ({self.case.goal})'
        query = self.parsed(f"quantile(min {x}, {operator}>={level} [{path}])")
        start = model.initial_states[0]
        return lambda: float(stormpy.model_checking(model, query, only_initial_states=True)[start])


if __name__ == "__main__":
    built, asked = Built(json.loads(sys.argv[1])), sys.argv[2]
    if asked == "fixed" and built.way:
        built.mean(follow=True)
    print(built.mean() if asked == "mean" else built.quantile(0.95)())
