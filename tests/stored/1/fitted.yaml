model: {kind: fitted, path: model-mle-rank1-seed0.npz}
policy: optimal
objective: maximize
gamma: 0.9
horizon: 4
delta: 0.05
side: both
tolerance: 0.01
budget: 1.0
