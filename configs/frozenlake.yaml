# Needs Gymnasium. The horizon is the environment's own limit of 100 steps.
model: {kind: gymnasium, id: FrozenLake-v1}
gamma: 0.99
