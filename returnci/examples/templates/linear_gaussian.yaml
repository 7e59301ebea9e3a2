# s' = dynamics s + control a + noise. A matrix is a list of rows; a number is a multiple of I.
model:
  kind: linear_gaussian
  dynamics: [[0.9, 0.2], [0, 0.8]]
  control: [[0], [1]]       # optional
  noise_covariance: 0.1     # may be singular
  reward_quadratic: -1      # the reward is the sum of the terms that you give
  action_quadratic: -0.5
  # reward_linear: [1, 0]
policy: optimal             # the LQR gain; or {kind: linear, gain: [[-0.3, -0.6]]}
start: [1, 0]
gamma: 0.99
horizon: 100
delta: 0.05
