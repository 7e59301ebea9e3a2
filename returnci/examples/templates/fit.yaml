# Learn low-rank models of an environment, and see whether their intervals hold in it.
model: four_rooms           # or any finite model, or a log
gamma: 0.99
horizon: 100
fit:
  losses: [mle, pve]        # from mle, vaml, ve, pve, moments
  ranks: [5]
  seeds: 1
