"""Intervals for Gymnasium environments that publish no table, under policies that are functions."""

import gymnasium

import returnci


def lean(observation):
    """Push the cart toward the side to which the pole leans."""
    return int(observation[2] > 0)


def hit_below_17(observation):
    return int(observation[0] < 17)


for name, policy in {"CartPole-v1": lean, "Blackjack-v1": hit_below_17}.items():
    with gymnasium.make(name) as env:
        ci = returnci.interval(env, policy, gamma=1, trajectories=1000, rng=0)
    print(f"{name}: [{ci.low:g}, {ci.high:g}]")
