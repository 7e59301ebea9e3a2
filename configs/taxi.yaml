# Needs Gymnasium. The start is random, and the horizon is the environment's limit of 200 steps.
model:
  kind: gymnasium
  id: Taxi-v4
  options: {is_rainy: true}
gamma: 0.99
