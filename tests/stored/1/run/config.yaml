name: small
model: {kind: peak_control, limit: 1, control_cost: 4.0}
policy: optimal
objective: maximize
gamma: 0.9
horizon: 4
delta: 0.05
side: both
tolerance: 0.01
budget: 1.0
thresholds: []
simulation: {trajectories: 3, seed: 0}
sweep:
  delta: ['0.1', '0.5']
