"""Saved agents, against Stable-Baselines3's own evaluation. `make test-sb3` runs these."""

import csv
import json
from copy import deepcopy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import returnci
from returnci.config.loading import load

sb3 = pytest.importorskip("stable_baselines3")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
evaluation = pytest.importorskip("stable_baselines3.common.evaluation")


class Sights(gymnasium.Env):
    """Eight steps of random sights. Each pays by the action, so that any other action shows."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, space):
        self.observation_space = deepcopy(space)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        return self.observation_space.sample(), 100 * float(action[0]), self.steps == 8, False, {}


IMAGE = spaces.Box(0, 255, (36, 36, 3), np.uint8)
SPACES = {
    "Image-v0": IMAGE,
    "Doubles-v0": spaces.Box(5, 9, (3,), np.float64),
    "Wide-v0": spaces.Box(-20, 60, (2,)),
    "Parts-v0": spaces.Dict({"image": IMAGE, "speed": spaces.Box(2, 7, (2,))}),
}
for name, space in SPACES.items():
    gymnasium.register(name, Sights, kwargs={"space": space})


def wrapped(env_id, wrappers, saved=None):
    env = vec_env.DummyVecEnv([lambda: gymnasium.make(env_id)])
    for wrapper in wrappers.split():
        if wrapper == "stack":
            env = vec_env.VecFrameStack(env, 3)
        elif saved:
            env = vec_env.VecNormalize.load(saved, env)
            env.training = env.norm_reward = False
        else:
            keys = ["speed"] if env_id == "Parts-v0" else None
            env = vec_env.VecNormalize(env, norm_obs=wrapper == "normalize", norm_obs_keys=keys)
    return env


def trained(algorithm, env_id="CartPole-v1", wrappers="", steps=64):
    """It saves model.zip, and gives the model and the keys that go with it."""
    env, on_policy = wrapped(env_id, wrappers), algorithm in ("PPO", "A2C")
    policy = {"Image-v0": "CnnPolicy", "Parts-v0": "MultiInputPolicy"}.get(env_id, "MlpPolicy")
    keys = {"n_steps": 32} if on_policy else {"buffer_size": 500, "learning_starts": steps - 4}
    keys |= {"batch_size": 32, "n_epochs": 1} if algorithm == "PPO" else {}
    model = getattr(sb3, algorithm)(policy, env, seed=0, policy_kwargs={"net_arch": [8]}, **keys)
    model.learn(steps).save("model.zip")
    given = [f"model.id={env_id}", *["policy.frame_stack=3"] * ("stack" in wrappers)]
    if (statistics := model.get_vec_normalize_env()) is not None:
        statistics.save("statistics.pkl")
        given.append("policy.vecnormalize=statistics.pkl")
    return model, given


def flags(*keys):
    return [word for key in keys for word in ("--set", key)]


def gated(cli, *keys, runs=6):
    """The seeds and returns of a gate that no run meets."""
    keys = flags(*keys, f"simulation.trajectories={runs}")
    cli("certify", "model.zip", "--at-least", 1e6, "--out", "gate", *keys, code=3)
    rows = list(csv.DictReader(Path("gate/returns.csv").read_text().splitlines()))
    return [int(row["seed"]) for row in rows], [float(row["return"]) for row in rows]


@pytest.mark.parametrize(
    ("algorithm", "env_id", "wrappers", "copies"),
    [
        ("PPO", "CartPole-v1", "", None),
        ("PPO", "CartPole-v1", "normalize", None),
        ("A2C", "CartPole-v1", "stack", 4),
        ("DQN", "CartPole-v1", "", None),
        ("DQN", "CartPole-v1", "normalize", 2),
        ("DQN", "CartPole-v1", "stack", None),
        ("PPO", "Doubles-v0", "normalize stack", None),
        ("PPO", "Doubles-v0", "stack normalize", 4),
        ("PPO", "Doubles-v0", "rewards", None),
        ("SAC", "Doubles-v0", "normalize", None),
        ("TD3", "Doubles-v0", "", None),
        ("DDPG", "Pendulum-v1", "", None),
        ("PPO", "Image-v0", "", None),
        ("PPO", "Image-v0", "stack", 2),
        ("PPO", "Parts-v0", "normalize stack", None),
    ],
)
def test_returns_equal_those_of_the_librarys_evaluation(cli, algorithm, env_id, wrappers, copies):
    model, keys = trained(algorithm, env_id, wrappers)
    seeds, returns = gated(cli, *keys, *[f"model.num_envs={copies}"] * bool(copies))
    env, theirs = wrapped(env_id, wrappers, "statistics.pkl"), []
    for seed in seeds:
        env.seed(seed)
        theirs += evaluation.evaluate_policy(
            model, env, 1, return_episode_rewards=True, warn=False
        )[0]
    assert len(set(returns)) > 1
    assert returns == pytest.approx(theirs, rel=1e-5, abs=1e-4)  # Its rewards have 32 bits.


@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [("PPO", "CartPole-v1"), ("DQN", "CartPole-v1"), ("SAC", "Pendulum-v1"), ("TD3", "Doubles-v0")],
)
def test_an_agent_without_its_statistics_is_refused(cli, algorithm, env_id):
    model, keys = trained(algorithm, env_id, "normalize")
    assert "VecNormalize" in cli.error("certify", "model.zip", "--at-least", 1, *flags(keys[0]))
    kind, env = type(model), gymnasium.make(env_id)
    for agent in (model, kind.load("model.zip"), kind.load("model.zip", env)):
        with pytest.raises(returnci.InputError, match="VecNormalize"):
            returnci.certify(env, agent, 1, at_least=1)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_an_agent_that_needs_none_is_run_as_an_object(cli, algorithm):
    model, _ = trained(algorithm)
    weights = []
    for agent in (model, type(model).load("model.zip")):
        found = returnci.certify(
            gymnasium.make("CartPole-v1"), agent, 1, at_least=5, sequential=True
        )
        assert (found.verdict, found.misses) == ("certified", 0)
        weights.append(found.provenance["weights"]["state_dict"])
    other = returnci.certify(
        gymnasium.make("CartPole-v1"), model.learn(256), 1, at_least=1e3, sequential=True
    )
    assert weights[0] == weights[1] != other.provenance["weights"]["state_dict"]


def test_an_off_policy_agent_needs_a_mark_of_raw_observations(cli):
    """In so wide a space, a normalised observation looks like any other."""
    _, keys = trained("SAC", "Wide-v0", "normalize")
    assert "nothing shows" in cli.error("certify", "model.zip", "--at-least", 1, *flags(keys[0]))
    env = gymnasium.make("Wide-v0")
    with pytest.raises(returnci.InputError, match="nothing shows"):
        returnci.certify(env, sb3.SAC.load("model.zip", env, force_reset=False), 1, at_least=1)
    model, keys = trained("SAC", "Wide-v0")
    assert gated(cli, *keys, "policy.vecnormalize=false")
    assert returnci.certify(env, model, 1, at_least=-1e6, trajectories=60)


def test_an_off_policy_agent_is_not_given_statistics_that_it_never_had(cli):
    _, keys = trained("DQN", wrappers="normalize")
    trained("DQN")
    assert "not trained under" in cli.error("certify", "model.zip", "--at-least", 1, *flags(*keys))


def test_one_whose_rewards_alone_were_normalised_may_say_so(cli):
    _, keys = trained("PPO", "Doubles-v0", "rewards")
    assert gated(cli, keys[0], "policy.vecnormalize=false") == gated(cli, *keys)


def test_what_does_not_fit_is_refused_with_its_remedy(cli):
    def error(*keys):
        return cli.error("certify", "model.zip", "--at-least", 1, *flags(*keys))

    trained("PPO", "Doubles-v0", "normalize")
    Path("statistics.pkl").rename("other.pkl")
    trained("PPO", wrappers="normalize")
    _, (pole, stack) = trained("PPO", wrappers="stack")
    assert "set `policy.frame_stack` to 3" in error(pole)
    assert "set `policy.frame_stack` to 3" in error(pole, "policy.frame_stack=2")
    assert "the agent acts in Discrete(2)" in error("model.id=Acrobot-v1")
    assert "the agent observes" in error("model.id=Blackjack-v1")
    assert "cannot be stacked" in error("model.id=Blackjack-v1", stack)
    assert "for the shape (3,)" in error(pole, stack, "policy.vecnormalize=other.pkl")
    assert "not trained under" in error(pole, stack, "policy.vecnormalize=statistics.pkl")
    assert "cannot be loaded" in error(pole, stack, "policy.vecnormalize=model.zip")
    assert "cannot read" in error(pole, stack, "policy.vecnormalize=none.pkl")
    assert "an agent of DQN" in error(pole, stack, "policy.algorithm=dqn")
    assert "is unknown" in error(pole, stack, "policy.algorithm=muzero")
    assert "--set model.id=VALUE" in error()


@pytest.mark.parametrize(("algorithm", "env_id"), [("PPO", "Doubles-v0"), ("DQN", "CartPole-v1")])
def test_an_agent_that_samples_is_replayed_by_its_seeds(cli, algorithm, env_id):
    model, keys = trained(algorithm, env_id)
    model.exploration_rate = 0.5
    model.save("model.zip")
    seeds, returns = gated(cli, *keys, "policy.deterministic=false")
    assert returns != gated(cli, *keys)[1]
    agent = load("model.zip", [*keys, "policy.deterministic=false"]).config.subject()
    assert [agent.replay(seed) for seed in seeds[::-1]] == returns[::-1]


def test_the_certificate_names_the_weights_and_its_config_repeats_it(cli):
    _, keys = trained("PPO", wrappers="normalize")
    gate = ("--at-least", 195, "--sequential")
    first = cli.json("certify", "model.zip", *gate, *flags(*keys), "--out", "gate", code=3)
    assert (first["verdict"], first["runs"]) == ("refuted", 2)
    assert set(first["provenance"]["weights"]) == {"model.zip", "statistics.pkl"}
    assert first["provenance"]["versions"]["stable_baselines3"] == sb3.__version__
    assert first == json.loads(Path("gate/certificate.json").read_text())
    assert first == cli.json("certify", "gate/config.yaml", *gate, code=3)
