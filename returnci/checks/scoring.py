"""`fit`: learn a low-rank model for each loss, rank and seed, and score it in the environment."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from returnci.bounds.problem import Problem
from returnci.checks import risk
from returnci.checks.audit import Environment
from returnci.checks.known_environment import Named
from returnci.config import record
from returnci.config.auditing import environment_of
from returnci.config.fit_plan import Fit
from returnci.config.loading import Loaded
from returnci.config.schema import Config
from returnci.core import progress
from returnci.core.errors import InputError, NotApplicable
from returnci.core.fit_results import FitReport, Saved, Score
from returnci.core.results import Range
from returnci.formats import fitted, functions
from returnci.learning import counts, limits
from returnci.learning.losses import SAMPLES, learner
from returnci.learning.matching import carried
from returnci.learning.options import Options
from returnci.learning.target import Target, check_size, target_of
from returnci.model.chain import induce
from returnci.model.mdp import MDP
from returnci.model.policy import Policy
from returnci.numerics.segments import Floats

BASELINE_SAMPLES = 5

_QUESTION = ("objective", "gamma", "horizon", "delta", "side", "tolerance", "budget")
_COMPRESSION = (
    "The models were fitted to the exact kernel, so they show how well it compresses and not how "
    "well it is learned. Set `fit.samples` to fit to samples."
)
_INDEPENDENT = (
    "The rewards take too many values to go with the next state, so in the fitted models they are "
    "independent of it."
)


def fit_models(loaded: Loaded) -> FitReport:
    with loaded.origin.locating():
        config = loaded.config
        plan = config.fit or Fit()
        _check_plan(config, plan)
        return _Fitting(config.model_copy(update={"fit": plan}), plan).report()


def _check_plan(config: Config, plan: Fit) -> None:
    if config.gamma == 1:
        raise NotApplicable(
            "`fit` needs a gamma below 1, since a fitted model's runs may never end. Use one such "
            "as 0.999.",
            "gamma",
        )
    if (count := len(plan.losses) * len(plan.ranks) * plan.seeds) > limits.FITS:
        raise InputError(
            f"this asks for {count:,} fits; the most is {limits.FITS:,}. Use fewer ranks or seeds.",
            "fit",
        )
    if config.model.recorded and (plan.samples or plan.reward == "known"):
        key = "samples" if plan.samples else "reward"
        raise InputError("a log brings its own samples and rewards. Remove this key.", "fit", key)


class _Fitting:
    def __init__(self, config: Config, plan: Fit) -> None:
        self.config, self.plan = config, plan
        self.environment: Environment = environment_of(config)
        self.resolved = record.resolved_config(config, self.environment.setting.horizon)
        self.mdp = self.environment.mdp
        check_size(len(self.mdp.states), len(self.mdp.actions))
        self.ranks = sorted({min(rank, len(self.mdp.states)) for rank in plan.ranks})
        kept = len(plan.losses) * plan.seeds * sum(self.ranks)
        if 2 * kept * len(self.mdp.states) * len(self.mdp.actions) > limits.KEPT:
            raise InputError(
                f"the fitted models would hold more than {limits.KEPT:,} numbers in all. "
                "Use fewer seeds, or fewer or lower ranks.",
                "fit",
            )
        self.deployed = self.environment.own_policy() if plan.policies == "deployed" else None
        self.environment.policy_in(self.mdp)  # Refuses a bad policy before any fit.
        self.title = self.environment.terms.rule.title
        self.assumptions: tuple[str, ...] = ()
        self.notes = list(self.environment.notes)
        if max(plan.ranks) > len(self.mdp.states):
            self.notes.append(
                f"Ranks above {len(self.mdp.states):,}, the full rank, are cut to it."
            )

    def report(self) -> FitReport:
        plan, environment, scores, saved = self.plan, self.environment, [], []
        with progress.task("fitting", len(plan.losses) * len(self.ranks) * plan.seeds) as advance:
            for seed in range(plan.seeds):
                for score, model in self._fits(seed):
                    scores.append(score)
                    saved.append(model)
                    advance(1)
        scores.sort(key=lambda score: (plan.losses.index(score.loss), score.rank, score.seed))
        samples = None if environment.seen is not None else plan.samples or BASELINE_SAMPLES
        models = [
            counts.counted(self.mdp, self._draw(samples, seed)) if samples else self.mdp
            for seed in range(plan.seeds if samples else 1)
        ]
        baseline = [
            self._score(model, "counts", None, seed)[0] for seed, model in enumerate(models)
        ]
        source = f"{plan.samples:,} samples a pair" if plan.samples else "the exact kernel"
        notes = [_COMPRESSION] if samples and not plan.samples else []
        planned = self.config.policy.kind in ("optimal", "epsilon_greedy") and not self.deployed
        title = f"{self.title} of each model" if planned else self.title
        return FitReport(
            fits=tuple(scores),
            baseline=tuple(baseline),
            baseline_samples=samples,
            about=environment.about,
            assumptions=self.assumptions,
            notes=tuple(dict.fromkeys(notes + self.notes)),
            config=self.resolved,
            provenance=self._provenance(),
            setting=replace(environment.setting, policy=title),
            source=(source if samples else "the log")
            + (", for one policy" if self.deployed else ""),
            saved=tuple(saved),
        )

    def _draw(self, samples: int, seed: int) -> Floats:
        return counts.draw(self.mdp, samples, np.random.default_rng([seed, SAMPLES]))

    def _fits(self, seed: int) -> Iterator[tuple[Score, Saved]]:
        config, plan = self.config, self.plan
        seen = self._draw(plan.samples, seed) if plan.samples else self.environment.seen
        sign = -1.0 if config.objective == "minimize" else 1.0
        target = target_of(self.mdp, config.gamma, sign, plan.reward != "estimated", seen)
        if target.variance.any():
            self.notes.append(_INDEPENDENT)
        options = _options(plan, target, self.deployed)
        # Every loss is set up before any is fitted, so that bad input is refused at once.
        ready = [learner(loss, target, options, seed, plan.iterations) for loss in plan.losses]
        for loss, learn in zip(plan.losses, ready, strict=True):
            for rank in self.ranks:
                with progress.task(f"{loss}, rank {rank}, seed {seed}"):
                    model = learn(rank)
                    score, table = self._score(model.mdp(), loss, rank, seed)
                name = f"model-{loss}-rank{rank}-seed{seed}"
                keys = self._config_of(f"{name}.npz", tabled=table is not None)
                yield (
                    replace(score, config=f"{name}.yaml"),
                    Saved(name, fitted.as_arrays(model, table), keys),
                )

    def _config_of(self, path: str, tabled: bool) -> dict[str, Any]:
        kind = self.config.policy.kind
        policy = {"kind": "array", "path": path, "key": "deployed"} if tabled else "optimal"
        # An array would spread these over the model's actions, and not the environment's.
        if kind == "uniform" or (kind == "epsilon_greedy" and not self.deployed):
            policy = self.resolved["policy"]
        question = {key: self.resolved[key] for key in _QUESTION}
        if methods := list(risk.fixed_methods(self.config.methods or ())):
            question["methods"] = methods
        return {"model": {"kind": "fitted", "path": path}, "policy": policy, **question}

    def _score(
        self, model: MDP, loss: str, rank: int | None, seed: int
    ) -> tuple[Score, Floats | None]:
        """Also gives the policy as an (S, A) table, unless it is the model's own optimum."""
        config, environment = self.config, self.environment
        if self.deployed:
            policy = carried(self.mdp, self.deployed, model)
            named = Named(environment.terms.rule, self.mdp, self.deployed)
        else:
            policy = environment.policy_in(model)
            named = Named(environment.terms.rule, model, policy)
        problem = Problem(induce(model, policy), config.gamma, environment.setting.horizon)
        claimed = risk.best_interval(problem, environment.question, config.methods or ())
        ends = Range(claimed.low, claimed.high)
        found = environment.examine(model, policy, ends, named, fully=False)
        self.assumptions, known = found.assumptions, found.diagnosis
        coverage = risk.between(*found.misses)
        score = Score(loss, rank, seed, known.regret, known.value_error, ends, coverage, None)
        if config.policy.kind == "optimal" and not self.deployed:
            return score, None
        table = np.zeros((len(model.states), len(model.actions)))
        table[model.row_state, model.row_action] = policy.weights
        return score, table

    def _provenance(self) -> dict[str, Any]:
        found, plan = record.provenance(self.config), self.plan
        del found["seed"]
        for _, path in (*plan.vaml, *plan.ve):
            if isinstance(path, Path):
                found["inputs"][str(path)] = (
                    "sha256:" + hashlib.sha256(path.read_bytes()).hexdigest()
                )
        return found


def _options(plan: Fit, target: Target, deployed: Policy | None) -> Options:
    features, policies, chosen = plan.vaml.features, plan.ve.policies, plan.ve.functions
    if isinstance(features, Path):
        features = functions.read_functions(features, target, "feature", "vaml", "features")
    if isinstance(chosen, Path):
        chosen = functions.read_functions(chosen, target, "function", "ve", "functions")
    if isinstance(policies, Path):
        policies = functions.read_policies(policies, target)
    return Options(
        deployed=target.table(deployed) if deployed else None,
        features=features,
        weights=functions.read_weights(plan.vaml.weights, target) if plan.vaml.weights else None,
        order=plan.ve.order,
        policies=None if isinstance(policies, str) else policies,
        functions=chosen,
        stochastic=plan.pve.policies == "stochastic",
        count=plan.pve.count,
    )
