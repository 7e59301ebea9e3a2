"""`fit`: learn a low-rank model for each loss, rank and seed, and score it in the environment."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from returnci.checks import audit
from returnci.checks.known_environment import NamedPolicy, fixed_methods, judged
from returnci.config import schema
from returnci.config.checking import environment_of
from returnci.config.loading import Loaded
from returnci.config.schema import Config, Fit
from returnci.core import progress
from returnci.core.command_results import FitReport, Saved, Score
from returnci.core.errors import InputError, NotApplicable
from returnci.formats import fitted, policy_file
from returnci.learning import target as targets
from returnci.learning.losses import SAMPLES, learner
from returnci.learning.lowrank import LowRank
from returnci.learning.target import MOST_FITS, MOST_KEPT, Options, Target
from returnci.model.mdp import MDP
from returnci.numerics.segments import Floats
from returnci.solver.rules import needs_stationary
from returnci.systems.finite.model import Model

# Samples a pair in the model of counts that the fits are compared with. No guarantee rests on it.
BASELINE_SAMPLES = 5
# The keys that a fitted model's config takes over.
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
    plan = loaded.config.fit or Fit.model_validate({})
    config = loaded.config.model_copy(update={"fit": plan})
    with loaded.origin.locating():
        _check_plan(config, plan)
        return _Fitting(config, plan).report()


def _check_plan(config: Config, plan: Fit) -> None:
    if config.gamma == 1:
        raise NotApplicable(
            "`fit` needs a gamma below 1, since a fitted model's runs may never end. Use one such "
            "as 0.999.",
            "gamma",
        )
    if (count := len(plan.losses) * len(plan.ranks) * plan.seeds) > MOST_FITS:
        raise InputError(
            f"this asks for {count:,} fits; the most is {MOST_FITS:,}. Use fewer ranks or seeds.",
            "fit",
        )
    if config.model.recorded and (plan.samples or plan.reward == "known"):
        key = "samples" if plan.samples else "reward"
        raise InputError("a log brings its own samples and rewards. Remove this key.", "fit", key)


class _Fitting:
    def __init__(self, config: Config, plan: Fit) -> None:
        self.config, self.plan, self.environment = config, plan, environment_of(config)
        self.mdp, self.notes = self.environment.mdp, list(self.environment.notes)
        states, actions = len(self.mdp.states), len(self.mdp.actions)
        targets.check_size(states, actions)
        self.ranks = sorted({min(rank, states) for rank in plan.ranks})
        if max(plan.ranks) > states:
            self.notes.append(f"Ranks above {states:,}, the full rank, are cut to it.")
        if 2 * len(plan.losses) * plan.seeds * sum(self.ranks) * states * actions > MOST_KEPT:
            raise InputError(
                f"the fitted models would hold more than {MOST_KEPT:,} numbers in all. "
                "Use fewer seeds, or fewer or lower ranks.",
                "fit",
            )
        self.deployed = self.environment.own_policy() if plan.policies == "deployed" else None
        if self.deployed and self.deployed.later:
            raise needs_stationary("`policies: deployed`")
        self.environment.policy_in(self.mdp)  # Refuses a bad policy before any fit.
        self.resolved = schema.resolved_config(config, self.environment.setting.horizon)

    def report(self) -> FitReport:
        plan, environment, scores, saved = self.plan, self.environment, [], []
        with progress.task("fitting", len(plan.losses) * len(self.ranks) * plan.seeds) as advance:
            for seed in range(plan.seeds):
                target, options = self._aim(seed)
                # Every loss is set up before any is fitted, so that bad input is refused at once.
                ready = {n: learner(n, target, options, seed, plan.iterations) for n in plan.losses}
                for loss, rank in product(plan.losses, self.ranks):
                    with progress.task(f"{loss}, rank {rank}, seed {seed}"):
                        model = ready[loss](rank)
                        score, policy = self._score(model.mdp(), loss, rank, seed)
                    saved.append(self._saved(f"model-{loss}-rank{rank}-seed{seed}", model, policy))
                    scores.append(replace(score, config=f"{saved[-1].name}.yaml"))
                    advance(1)
        scores.sort(key=lambda score: (plan.losses.index(score.loss), score.rank, score.seed))
        samples, counts, source = None, [self.mdp], "the log"
        if environment.seen is None:
            samples = plan.samples or BASELINE_SAMPLES
            counts = [targets.counted(self.mdp, self._draw(samples, n)) for n in range(plan.seeds)]
            source = f"{samples:,} samples a pair" if plan.samples else "the exact kernel"
            self.notes[:0] = [] if plan.samples else [_COMPRESSION]
        baseline = [self._score(each, "counts", None, seed)[0] for seed, each in enumerate(counts)]
        title = environment.terms.rule.title_at(environment.setting.horizon)
        title += " of each model" if environment.terms.rule.planned and not self.deployed else ""
        return FitReport(
            fits=tuple(scores),
            baseline=tuple(baseline),
            baseline_samples=samples,
            about=environment.about,
            assumptions=self.assumptions,
            notes=tuple(dict.fromkeys(self.notes)),
            setting=replace(environment.setting, policy=title),
            source=source + (", for one policy" if self.deployed else ""),
            config=self.resolved,
            provenance=schema.provenance(self.config, fitting=True),
            saved=tuple(saved),
        )

    def _draw(self, samples: int, seed: int) -> Floats:
        return targets.draw(self.mdp, samples, np.random.default_rng([seed, SAMPLES]))

    def _aim(self, seed: int) -> tuple[Target, Options]:
        """What this seed's models are fitted to, with the files that the plan names read."""
        plan, vaml, ve = self.plan, self.plan.vaml, self.plan.ve
        seen = self._draw(plan.samples, seed) if plan.samples else self.environment.seen
        sign, known = -self.config.question.bad_sign, plan.reward != "estimated"
        target = targets.target_of(self.mdp, self.config.gamma, sign, known, seen)
        if target.variance.any():
            self.notes.append(_INDEPENDENT)
        features, policies, functions = vaml.features, ve.policies, ve.functions
        if isinstance(features, Path):
            features = policy_file.read_functions(features, target, "feature", "vaml", "features")
        if isinstance(functions, Path):
            functions = policy_file.read_functions(functions, target, "function", "ve", "functions")
        if isinstance(policies, Path):
            policies = policy_file.read_policies(policies, target)
        return target, Options(
            deployed=target.table(self.deployed) if self.deployed else None,
            features=features,
            weights=policy_file.read_weights(vaml.weights, target) if vaml.weights else None,
            order=ve.order,
            policies=None if isinstance(policies, str) else policies,
            functions=functions,
            stochastic=plan.pve.policies == "stochastic",
            count=plan.pve.count,
        )

    def _score(
        self, mdp: MDP, loss: str, rank: int | None, seed: int
    ) -> tuple[Score, Floats | None]:
        """Also gives the policy as an array of probabilities, unless it is the model's optimum."""
        environment, rule = self.environment, self.environment.terms.rule
        if self.deployed:
            named = NamedPolicy(rule, self.mdp, self.deployed)
        else:
            named = NamedPolicy(rule, mdp, environment.policy_in(mdp))
        claim = audit.claim(environment, Model(mdp, loss), named, self.config.methods or ())
        found, policy = environment.examine(claim, fully=False), claim.policy
        self.assumptions, known = found.assumptions, found.diagnosis
        verdict, coverage = judged(*found.misses, self.config.delta)
        errors = known.regret, known.value_error
        score = Score(loss, rank, seed, *errors, claim.ends, coverage, verdict)
        if rule.optimal and not self.deployed:
            return score, None
        steps = range(policy.later[-1][0] + 1 if policy.later else 1)
        table = np.zeros((len(steps), len(mdp.states), len(mdp.actions)))
        table[:, mdp.row_state, mdp.row_action] = [policy.at(t).weights for t in steps]
        return score, table if policy.later else table[0]

    def _saved(self, name: str, model: LowRank, table: Floats | None) -> Saved:
        kind, resolved, path = self.config.policy.kind, self.resolved, f"{name}.npz"
        policy = {"kind": "array", "path": path, "key": "deployed"}
        # An array would spread these over the model's actions, and not the environment's.
        if table is None or kind == "uniform" or (kind == "epsilon_greedy" and not self.deployed):
            policy = resolved["policy"]
        keys = {"format_version": resolved["format_version"]}
        keys |= {"model": {"kind": "fitted", "path": path}, "policy": policy}
        keys |= {key: resolved[key] for key in _QUESTION}
        if methods := fixed_methods(self.config.methods or ()):
            keys["methods"] = list(methods)
        return Saved(name, fitted.as_arrays(model, table), keys)
