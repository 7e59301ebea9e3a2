"""Runs of any Gymnasium environment under any agent. Only reset and step are used.

A vector environment is run in rounds. Each resets all the copies and keeps the first run of each,
however long it takes. Keeping the runs that finish first would favour short ones. Whatever a copy
does after its run is ignored, so it does not matter on which step it resets itself.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress, islice
from typing import Any

import numpy as np
import scipy

from returnci.bounds.subject import UNBOUNDED, Sample, Subject
from returnci.core import findings, limits, progress
from returnci.core.allowances import allowance
from returnci.core.errors import InputError, NotApplicable, quote
from returnci.core.results import About, Range, Titles
from returnci.core.settings import Question, Truncation
from returnci.model.environments import independence, normalization, stepping
from returnci.model.environments.stepping import Agent
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import Floats
from returnci.samples.sampled_tails import EmpiricalTails, within

# Independent copies are refused as alike with at most this probability.
_CHANCE = 1e-6
_ENDLESS = f"a run lasted {limits.HORIZON:,} steps with no end. Pass a horizon."
_CUT = (
    "the environment cut a run short at step {0:,}, so its return is unknown. If every cut comes "
    "there, pass horizon={0}, or raise the step limit. Otherwise no horizon avoids it. If a cut "
    "ends the run, set `truncation` to `end`, or have step() return `terminated or truncated` as "
    "terminated. If not, set it to `cut`, and such runs count at their worst."
)
_INTERRUPTED = (
    "The runs were interrupted, so their number may depend on what they showed, and they were not "
    "checked for dependence. Run the gate again to its end."
)
# Told the runs of each new round, and as how many copies each may stand.
Enough = Callable[[Sample, int], bool]


@dataclass(frozen=True, eq=False)
class Simulator(Subject):
    env: Any
    policy: Any  # whatever `Agent` takes
    gamma: float
    horizon: float
    titles: Titles = field(default_factory=Titles)
    notes: tuple[str, ...] = ()
    about: About = "environment"
    assumptions: tuple[str, ...] = (
        "Neither the environment nor the policy carries anything from run to run.",
    )
    truncation: Truncation | None = None  # what a cut before the horizon is; None refuses one
    possible: Range = UNBOUNDED
    # What the runs are made within. It may draw seeds from the generator.
    around: Callable[[np.random.Generator], AbstractContextManager[Any]] = nullcontext
    reseed: Callable[[int], None] | None = None  # seeds whatever else a run draws from
    # Makes the environment again, if it is the user's own and its name is all that was given.
    remake: Callable[[], Any] | None = None
    simulates = True

    def __post_init__(self) -> None:
        if not (hasattr(self.env, "reset") and hasattr(self.env, "step")):
            raise InputError(f"give an MDP or a Gymnasium environment, not {quote(self.env)}.")
        if not stepping.is_vector(self.env):
            stepping.check_single(self.env)
        Agent(self.policy)  # This refuses what cannot act.
        if why := normalization.evidence(self.policy, self.env):
            raise InputError(
                f"{why}. {normalization.ANOTHER} Use a policy of `kind: sb3` with `vecnormalize`, "
                "or give a function that prepares the observation as in training and calls "
                "`predict`."
            )

    @cached_property
    def _agent(self) -> Agent:
        agent = Agent(self.policy)
        shared = stepping.size(self.env) > 1 and not agent.batched
        return independence.WatchedAgent(self.policy) if shared else agent

    @property
    def range(self) -> Range:
        return self.possible

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        if trajectories == 0:
            return np.zeros(0)
        runs = _SEEDED_ONCE(self, Question(0.5, trajectories=trajectories, seed=rng))
        findings.refuse([*self.notes, *runs.notes])  # Bare returns have no place for a note.
        if runs.earned is None or runs.unknown.any():
            raise NotApplicable("some runs were cut short, so their returns are unknown.")
        return runs.earned

    def tails(self, question: Question) -> EmpiricalTails:
        return EmpiricalTails.of(self.sample(question), question)

    def sample(self, question: Question) -> Sample:
        return self.shared(_SEEDED_ONCE, question)

    def runs(
        self,
        question: Question,
        enough: Enough | None = None,
        keep: bool = False,
        each: bool = True,
    ) -> Sample:
        """`each` run has a seed that depends on the question's alone, or else only the first has.

        They stop early if `enough` says so. With `keep`, Ctrl-C ends them with a finding.
        """
        if question.trajectories == 0:
            raise NotApplicable("there are no runs to count. Set `trajectories` above 0.")
        count, copies = question.trajectories, stepping.size(self.env)
        rng = np.random.default_rng(question.seed)
        first, rounds = int(rng.integers(2**31)), -(-count // copies)
        found, done = np.zeros((4, rounds, copies)), 0
        fresh, seeds, notes = _fresh_seeds(first), list[int](), list[str]()
        try:
            with self.around(rng):
                counts = independence.counts(self.env)
                # Copies that may all be making one run give a reason to stop only as one of them.
                twins = bool(enough) and copies > 1 and independence.start_alike(self.env)
                for turn in progress.counted("sampling runs", rounds):
                    seeds += islice(fresh, copies * each)
                    seed = None if turn else first
                    made = self._seeded(seeds[-copies:]) if each else self._round(seed)
                    if self.truncation is None and made[3].any():
                        raise NotApplicable(_CUT.format(int(made[2, made[3] > 0].min())))
                    found[:, turn], done = made, turn + 1
                    twins = twins and not np.ptp(made[[0, 2]], axis=1).any()
                    if enough and enough(self._bounded(made), copies if twins else 1):
                        break
                notes += independence.carried_state(self.env, counts)
                if done and not notes:
                    notes += self._dependence(done, np.random.default_rng(first))
        except KeyboardInterrupt:
            if not (keep and done):
                raise
            notes.append(findings.Finding("interrupted", _INTERRUPTED))
        runs = self._bounded(found[:, :done].reshape(4, -1)[:, :count])
        _check_copies_differ(found[0, :done], found[2, :done])
        runs = replace(runs, notes=(*notes, *runs.notes))
        if each and stepping.seeds_each(self.env):
            runs = replace(runs, seeds=np.array(seeds[: len(runs.least)]))
        return runs if self.possible == UNBOUNDED else within(runs, self.possible)

    def replay(self, seed: int) -> float:
        """What the run with this seed earns."""
        with self.around(np.random.default_rng(seed)):
            return float(self._seeded([seed] * stepping.size(self.env))[0, 0])

    def _bounded(self, made: Floats) -> Sample:
        """From what `_round` gives."""
        earned, error, _, short = made
        if not np.isfinite(earned).all():
            raise InputError("the environment paid a reward that is not a finite number. Fix it.")
        cut = (short > 0) & (self.truncation == "cut")
        error = np.where(cut, np.inf, error)
        assumed = {
            "A run that the environment truncates is finished.": self.truncation == "end",
            "The agent acts by predict(deterministic=True).": self._agent.deterministic,
            "The agent gets its observations as it did in training.": self._agent.batched,
        }
        terms = (*self.assumptions, *compress(assumed, assumed.values()))
        note = f"{cut.sum():,} runs were cut before the horizon, and count at their worst."
        known = self.about, terms, UNBOUNDED, (note,) if cut.any() else ()
        return Sample(earned - error, earned + error, *known, timed=True, earned=earned)

    def _dependence(self, rounds: int, rng: np.random.Generator) -> list[findings.Finding]:
        """The first finding of the checks that go on to use the agent and the environment."""
        env, agent, steps = self.env, self._agent, int(min(self.horizon, limits.HORIZON))
        if isinstance(agent, independence.WatchedAgent) and (found := agent.shared_memory(rng)):
            return found
        if found := independence.fixed_seed(env, agent, steps, rounds, rng):
            return found
        if self.remake and independence.differs_when_remade(env, self.remake, agent, steps):
            return [independence.drawn_when_made(self.titles.model)]
        return []

    def _seeded(self, seeds: list[int]) -> Floats:
        if self.reseed is not None:
            self.reseed(seeds[0])
        listed = stepping.is_vector(self.env) and stepping.seeds_each(self.env)
        return self._round(seeds if listed else seeds[0])

    def _round(self, seed: stepping.Seed) -> Floats:
        """By copy: a run's return, its rounding, its length, and whether it was cut too soon."""
        # Rewards have no known bound, so no step is late enough to leave out.
        steps, made = int(min(self.horizon, limits.HORIZON)), []
        for rewards, terminated, truncated in stepping.runs(self.env, self._agent, seed, steps):
            finished = terminated or len(rewards) == self.horizon
            if not (finished or truncated):
                raise NotApplicable(_ENDLESS)
            made.append((*_summed(rewards, self.gamma), len(rewards), not finished))
        return np.array(made, dtype=float).T


_SEEDED_ONCE = partial(Simulator.runs, each=False)


def _fresh_seeds(source: int) -> Iterator[int]:
    """Random ones, each once. Those that follow a pattern give some generators related draws."""
    rng, used = np.random.default_rng([source, 1]), set()
    while True:
        for seed in rng.integers(2**31, size=256).tolist():
            if seed not in used:
                used.add(seed)
                yield seed


def _summed(rewards: list[float], gamma: float) -> tuple[float, float]:
    """A return, and a bound on its rounding. Whole numbers add exactly below 2^53."""
    terms = rewards if gamma == 1 else [gamma**t * reward for t, reward in enumerate(rewards)]
    size = sum(map(abs, terms))
    exact = gamma == 1 and size < 2**53 and all(map(float.is_integer, set(terms)))
    error = allowance("simulator: rounding of a return", sum_error(float(len(terms))) * size)
    return sum(terms), 0.0 if exact else error


def _check_copies_differ(returns: Floats, lengths: Floats) -> None:
    """Refuse copies that all make the same run. The arrays are shaped (rounds, copies)."""
    rounds, copies = returns.shape
    if copies == 1 or np.ptp(returns, axis=1).any() or np.ptp(lengths, axis=1).any():
        return
    counts = np.unique(np.c_[returns[:, 0], lengths[:, 0]], axis=0, return_counts=True)[1]
    # Independent runs are as likely to come in any order.
    each, log_gamma = np.array([1, copies]), scipy.special.gammaln
    orders = log_gamma(each * rounds + 1) - log_gamma(np.outer(each, counts) + 1).sum(axis=1)
    if orders[0] - orders[1] < math.log(_CHANCE):
        raise InputError(
            f"all {copies:,} copies of the environment made the same run in every round, so the "
            "runs are not independent. Draw from `self.np_random`, which reset(seed=...) sets for "
            "each copy, or use a single environment."
        )
