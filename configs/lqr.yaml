# A cart that is pushed back to the origin by the optimal gain. Only its speed is disturbed.
model:
  kind: linear_gaussian
  dynamics: [[1, 0.1], [0, 1]]
  control: [[0], [0.1]]
  noise_covariance: [[0, 0], [0, 0.04]]
  reward_quadratic: [[-1, 0], [0, -0.1]]
  action_quadratic: -0.05
start: [1, 0]
gamma: 0.99
horizon: 200
