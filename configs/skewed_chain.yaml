# Figure 1 of the paper. The rewards, and that B and C return to A, are assumed.
model: {kind: skewed_chain, reward_a: 0, reward_b: 10, reward_c: 1}
start: A
gamma: 0.99
horizon: 100
simulation: {trajectories: 100000, seed: 0}
