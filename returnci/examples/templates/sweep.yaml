# Run every combination of the values under `sweep`. Any key may be swept, with dots for depth.
model: {kind: peak_control, control_cost: 4}
gamma: 0.99
horizon: 100
side: lower
sweep:
  model.control_cost: [1, 4]
  policy: [optimal, uniform]
