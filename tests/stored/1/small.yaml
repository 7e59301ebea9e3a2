model: {kind: peak_control, limit: 1}
gamma: 0.9
horizon: 4
simulation: {trajectories: 3}
sweep: {delta: [0.1, 0.5]}
