"""`kind: gymnasium`: the table that an environment publishes, or runs of an agent in it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from returnci.bounds.subject import UNBOUNDED, Subject
from returnci.config.fields import checked
from returnci.config.kind import Finite
from returnci.config.kinds.recorded import Span, Truncation
from returnci.config.policies import Python, Sb3
from returnci.core import limits, settings
from returnci.core.errors import InputError, at_key
from returnci.core.results import Range, Titles
from returnci.solver.rules import Terms
from returnci.systems.finite.model import Model

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _typed(value: Any) -> Any:
    """No schema says what an environment's options are, so read them as they look."""
    if isinstance(value, Mapping):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item) for item in value]
    if not isinstance(value, str):
        return value
    if re.fullmatch(r"[-+]?(0|[1-9]\d*)", value):
        return int(value)
    if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE/]))([eE][-+]?\d+|/[1-9]\d*)?", value):
        return settings.to_float(value)
    return _BOOLEANS.get(value.lower(), value)


class Gymnasium(Finite):
    kind: Literal["gymnasium"]
    id: str
    options: Annotated[dict[str, Any], BeforeValidator(_typed)] = Field(default_factory=dict)
    truncation: Truncation = None
    num_envs: Annotated[int | None, checked(settings.whole, 1, limits.WORKERS)] = None
    return_range: Span = None

    def build(self, start: Any) -> Model:
        from returnci.formats import registered_env

        for key in ("truncation", "num_envs", "return_range"):
            if getattr(self, key) is not None:
                problem = "this is for runs of `policy: {kind: python}`, not a table. Remove it."
                raise InputError(problem, "model", key)
        return registered_env.from_id(self.id, self.options, start)

    def subject(self, terms: Terms, delta: float) -> Subject:
        if terms.rule.kind != "python":
            return super().subject(terms, delta)
        for given, key, why in (
            (self.first_step, ("model", "first_step"), "an agent has no table of steps to number."),
            (terms.start, ("start",), "the environment's reset() chooses the start."),
            (terms.final_reward, ("final_reward",), "pay it in the environment's step()."),
        ):
            if given is not None:
                raise InputError(f"{why} Remove this key.", *key)
        return self._simulator(terms)

    def _simulator(self, terms: Terms) -> Subject:
        from returnci.formats import registered_env, user_code
        from returnci.model.environments import stepping
        from returnci.samples.simulator import Simulator

        policy: Python | Sb3 = terms.rule.given
        imports = user_code.Imports()
        # The module comes first, as it may register the environment. It may also draw its weights.
        with imports.in_place(), user_code.seeded(0):
            if isinstance(policy, Python):
                agent = user_code.load(policy.function, policy.path)
            env, notes = registered_env.fixed(self.id, self.options, self.num_envs)
            notes += registered_env.random_table(
                [*stepping.copies(env), env][0], self.id, self.options
            )
            if isinstance(policy, Sb3):
                with user_code.blamed(policy.path):
                    agent = _saved(policy, env)
        remake = partial(registered_env.remade, self.id, self.options, self.num_envs)

        @contextmanager
        def running(rng: np.random.Generator) -> Iterator[None]:
            seed = int(rng.integers(2**63))
            with imports.in_place(), user_code.seeded(seed), user_code.blamed(policy.path):
                yield

        with at_key("policy", "function"):
            return Simulator(
                env,
                agent,
                terms.gamma,
                terms.horizon or settings.horizon(stepping.step_limit(env)),
                Titles(self.id, terms.rule.title, "starting from reset()"),
                notes,
                truncation=self.truncation,
                possible=Range(*self.return_range) if self.return_range else UNBOUNDED,
                around=running,
                reseed=user_code.seed_globals,
                remake=None if notes or registered_env.is_built_in(env) else remake,
            )


def _saved(policy: Sb3, env: Any) -> Any:
    from returnci.formats import sb3

    model = sb3.load_agent(policy.path, policy.algorithm)
    statistics = policy.vecnormalize and sb3.load_statistics(policy.vecnormalize)
    return sb3.SavedAgent(model, env, statistics, policy.frame_stack, policy.deterministic)
