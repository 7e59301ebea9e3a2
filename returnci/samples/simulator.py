"""Runs of any Gymnasium environment under any agent. Only reset and step are used.

A vector environment is run in rounds. Each resets all the copies and keeps the first run of each,
however long it takes. Keeping the runs that finish first would favour short ones. Whatever a copy
does after its run is ignored, so it does not matter on which step it resets itself.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import islice
from operator import add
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
from returnci.model.environments.stepping import Agent, step_limit
from returnci.numerics.rounding import sum_error
from returnci.numerics.segments import Floats, Ints, Mask
from returnci.samples.sampled_tails import EmpiricalTails, checked_range

# How many runs to watch after a cut, to tell a step limit from other cuts. It only shapes advice.
_WATCHED = 200
# Independent copies are refused as alike with at most this probability.
_CHANCE = 1e-6
_ENDLESS = f"a run lasted {limits.HORIZON:,} steps with no end. Pass a horizon."
_INTERRUPTED = (
    "The runs were interrupted, so their number may depend on what they showed, and they were not "
    "checked for dependence. Run the gate again to its end."
)
# Told the least and greatest returns of each new round, and as how many copies each run may stand.
Enough = Callable[[Floats, Floats, int], bool]
# Each run's return, its rounding and whether it was cut too soon; any findings; and any seeds.
_Made = tuple[Floats, Floats, Mask, list[str], Ints | None]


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
        shared = stepping.is_vector(self.env) and self.env.num_envs > 1 and not agent.batched
        return independence.WatchedAgent(self.policy) if shared else agent

    @property
    def range(self) -> Range:
        return self.possible

    def simulate(self, trajectories: int, rng: np.random.Generator) -> Floats:
        returns, _, cut, found, _ = self._returns(trajectories, rng)
        findings.refuse([*self.notes, *found])  # Bare returns have no place for a note.
        if cut.any():
            raise NotApplicable("some runs were cut short, so their returns are unknown.")
        return returns

    def tails(self, question: Question) -> EmpiricalTails:
        _check_some(question)
        return EmpiricalTails.of(self.sample(question), question)

    def sample(self, question: Question) -> Sample:
        return self.shared(Simulator._sample, question)

    def _sample(self, question: Question) -> Sample:
        return self._bounded(self._returns(question.trajectories, question.seed))

    def runs(self, question: Question, enough: Enough | None = None, keep: bool = False) -> Sample:
        """As `sample`, with a seed for each run that depends on the question's seed alone.

        They stop early if `enough` says so. With `keep`, Ctrl-C ends them with a finding.
        """
        _check_some(question)
        made = self._returns(question.trajectories, question.seed, True, enough, keep)
        return self._bounded(made)

    def replay(self, seed: int) -> float:
        """What the run with this seed earns."""
        with self.around(np.random.default_rng(seed)):
            return float(self._seeded([seed] * self._copies)[0, 0])

    @property
    def _copies(self) -> int:
        return self.env.num_envs if stepping.is_vector(self.env) else 1

    def _ends(self, returns: Floats, pad: Floats, cut: Mask) -> tuple[Floats, Floats]:
        least, greatest = returns - pad, returns + pad
        least[cut], greatest[cut] = self.possible.low, self.possible.high
        return least, greatest

    def _bounded(self, made: _Made) -> Sample:
        returns, pad, cut, notes, seeds = made
        least, greatest = self._ends(returns, pad, cut)
        terms = list(self.assumptions)
        if self.possible != UNBOUNDED:
            terms.append(checked_range(least, greatest, self.possible))
        if self.truncation == "end":
            terms.append("A run that the environment truncates is finished.")
        if self._agent.deterministic:
            terms.append("The agent acts by predict(deterministic=True).")
        if self._agent.batched:
            terms.append("The agent gets its observations as it did in training.")
        if cut.any():
            notes.append(
                f"{cut.sum():,} runs were cut before the horizon, and count at their worst."
            )
        known = self.about, tuple(terms), self.possible, tuple(notes)
        return Sample(least, greatest, *known, timed=True, seeds=seeds, earned=returns)

    def _returns(
        self,
        trajectories: int,
        source: Any,
        each: bool = False,
        enough: Enough | None = None,
        keep: bool = False,
    ) -> _Made:
        """Unless `each` run is to have a seed, only the first reset gets one."""
        rng, copies, longest = np.random.default_rng(source), self._copies, 0
        first, rounds = int(rng.integers(2**31)), -(-trajectories // copies)
        found, done = np.zeros((4, rounds, copies)), 0
        fresh, seeds, notes = _fresh_seeds(first), list[int](), list[str]()
        try:
            with self.around(rng):
                counts = independence.counts(self.env)
                # Copies that may all be making one run give a reason to stop only as one of them.
                twins = bool(enough) and copies > 1 and independence.start_alike(self.env)
                for turn in progress.counted("sampling runs", rounds):
                    seeds += islice(fresh, copies * each)
                    made = (
                        self._seeded(seeds[-copies:])
                        if each
                        else self._made(None if turn else first)
                    )
                    found[:, turn], lengths, cut = made, made[2], made[3] > 0
                    longest = max(longest, int(lengths.max()))
                    if self.truncation is None and cut.any():
                        raise NotApplicable(self._advice(int(lengths[cut].min()), longest))
                    done, twins = turn + 1, twins and not np.ptp(made[[0, 2]], axis=1).any()
                    if enough is not None:
                        ends = self._ends(made[0], made[1], cut & (self.truncation == "cut"))
                        if enough(*ends, copies if twins else 1):
                            break
                notes += independence.carried_state(self.env, counts)
                if done and not notes:
                    notes += self._dependence(done, np.random.default_rng(first))
        except KeyboardInterrupt:
            if not (keep and done):
                raise
            notes.append(findings.Finding("interrupted", _INTERRUPTED))
        found = found[:, :done]
        returns, errors, _, cuts = found.reshape(4, -1)[:, :trajectories]
        if not np.isfinite(returns).all():
            raise InputError("the environment paid a reward that is not a finite number. Fix it.")
        _check_copies_differ(found[0], found[2])
        used = np.array(seeds[: len(returns)]) if each and stepping.seeds_each(self.env) else None
        return returns, errors, (cuts > 0) & (self.truncation == "cut"), notes, used

    def _seeded(self, seeds: list[int]) -> Floats:
        if self.reseed is not None:
            self.reseed(seeds[0])
        listed = stepping.is_vector(self.env) and stepping.seeds_each(self.env)
        return self._made(seeds if listed else seeds[0])

    def _made(self, seed: stepping.Seed) -> Floats:
        """What `_run` gives, with a column for each copy."""
        made = (self._round if stepping.is_vector(self.env) else self._run)(seed)
        return np.array(made, dtype=float).reshape(4, -1)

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

    def _round(self, seed: stepping.Seed) -> tuple[Floats, Floats, Floats, Mask]:
        """As `_run`, for the first run of each copy in a vector environment."""
        total, size, length = np.zeros((3, self.env.num_envs))
        going, short = np.ones(len(total), dtype=bool), np.zeros(len(total), dtype=bool)
        whole = going & (self.gamma == 1)
        steps = stepping.batch_steps(self.env, self._agent, seed)
        for t, (reward, terminated, truncated) in zip(range(limits.HORIZON), steps, strict=False):
            term = self.gamma**t * np.where(going, reward, 0)
            total, size, length = total + term, size + np.abs(term), length + going
            whole &= term == np.floor(term)
            going &= ~terminated & (t + 1 < self.horizon)
            short |= going & truncated
            going &= ~truncated
            if not going.any():
                return total, _rounding(length - 1, size, whole), length, short
        raise NotApplicable(_ENDLESS)

    def _run(self, seed: stepping.Seed) -> tuple[float, float, int, bool]:
        """One run's return, its rounding, its length, and whether it was cut too soon."""
        observation = stepping.reset(self.env, seed)
        self._agent.begin()
        env, act, step, rewards = self.env, self._agent.action, stepping.step, []
        # Rewards have no known bound, so no step is late enough to leave out.
        for _ in range(int(min(self.horizon, limits.HORIZON))):
            observation, reward, terminated, truncated = step(env, act(observation))
            rewards.append(reward)
            if terminated or truncated:
                break
        finished = terminated or len(rewards) == self.horizon
        if not (finished or truncated):
            raise NotApplicable(_ENDLESS)
        terms = rewards if self.gamma == 1 else [self.gamma**t * r for t, r in enumerate(rewards)]
        whole = self.gamma == 1 and all(map(float.is_integer, set(terms)))
        size = sum(map(abs, terms))
        if whole and size < 2**53:  # This only saves time.
            return sum(terms), 0.0, len(terms), not finished
        error = _rounding(len(terms) - 1, size, whole)
        return reduce(add, terms, 0.0), error, len(terms), not finished

    def _advice(self, cut_at: int, longest: int) -> str:
        """A horizon helps only if every cut comes at one step. Else the next would come sooner."""
        if cut_at == step_limit(self.env) or (longest <= cut_at and self._always_cut_at(cut_at)):
            return (
                f"the environment cut a run short at step {cut_at:,}, so its return is unknown. "
                f"Pass horizon={cut_at}, or raise the environment's step limit. If such a run is "
                "finished, set `truncation` to `end`."
            )
        return (
            f"the environment truncates runs by itself, one at step {cut_at:,} but not all at "
            "that step, so their returns are unknown and no horizon avoids it. If a cut ends the "
            "run, set `truncation` to `end`, or have step() return `terminated or truncated` as "
            "terminated. If not, set it to `cut`, and such runs count at their worst."
        )

    def _always_cut_at(self, step: int) -> bool:
        if stepping.is_vector(self.env):
            return False
        runs = (self._run(None) for _ in progress.counted("watching cuts", _WATCHED))
        return all(length == step if cut else length <= step for _, _, length, cut in runs)


def _check_some(question: Question) -> None:
    if question.trajectories == 0:
        raise NotApplicable("there are no runs to count. Set `trajectories` above 0.")


def _fresh_seeds(source: int) -> Iterator[int]:
    """Random ones, each once. Those that follow a pattern give some generators related draws."""
    rng, used = np.random.default_rng([source, 1]), set()
    while True:
        for seed in rng.integers(2**31, size=256).tolist():
            if seed not in used:
                used.add(seed)
                yield seed


def _rounding(t: Any, size: Any, whole: Any) -> Any:
    """Of a sum up to step t, whose terms have this size. Whole numbers add exactly below 2^53."""
    error = allowance("simulator: rounding of a return", sum_error(t + 1.0) * size)
    return np.where(whole & (size < 2**53), 0.0, error)


def _check_copies_differ(returns: Floats, lengths: Floats) -> None:
    """Refuse copies that all make the same run. The arrays are shaped (rounds, copies)."""
    rounds, copies = returns.shape
    if copies == 1 or np.ptp(returns, axis=1).any() or np.ptp(lengths, axis=1).any():
        return
    counts = np.unique(np.c_[returns[:, 0], lengths[:, 0]], axis=0, return_counts=True)[1]

    def log_orders(each: int) -> float:
        return float(
            scipy.special.gammaln(each * rounds + 1)
            - scipy.special.gammaln(each * counts + 1).sum()
        )

    # Independent runs are as likely to come in any order.
    if log_orders(1) - log_orders(copies) < math.log(_CHANCE):
        raise InputError(
            f"all {copies:,} copies of the environment made the same run in every round, so the "
            "runs are not independent. Draw from `self.np_random`, which reset(seed=...) sets for "
            "each copy, or use a single environment."
        )
