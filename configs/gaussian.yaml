# Theorem 3: a stock level that drifts back to 0 under Gaussian shocks, with a linear reward.
model:
  kind: linear_gaussian
  dynamics: [[0.9, 0.1], [0, 0.7]]
  noise_covariance: [[1, 0.3], [0.3, 0.5]]
  reward_linear: [1, -0.5]
start: [5, 0]
gamma: 0.99
horizon: 100
