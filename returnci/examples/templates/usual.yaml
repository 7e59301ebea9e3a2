# Usual care, to compare with the drug. All of its numbers are invented.
name: usual
model:
  kind: matrix
  path: strategies.csv
  # The net monetary benefit, at a willingness to pay of 50,000 for a quality-adjusted life year.
  columns: {reward: {qaly: 50000, cost: -1}}
  timing: half           # the half-cycle correction
parameters:
  # What sets this strategy apart.
  price: 0
  hazard_ratio: 1
  # The rest have the same value in both strategies.
  r_relapse: gamma(mean=0.2, sd=0.03)
  p_relapse: 1 - exp(-r_relapse * hazard_ratio)
  p_recover: beta(45, 55)
  p_fail: beta(12, 88)
  p_die: 0.015
  p_die_failing: beta(20, 80)
  c_stable: gamma(mean=900, sd=100)
  c_relapsed: gamma(mean=7000, sd=1200)
  c_failing: gamma(mean=22000, sd=4000)
  u_stable: beta(mean=0.86, sd=0.02)
  u_relapsed: beta(mean=0.62, sd=0.04)
  u_failing: beta(mean=0.38, sd=0.05)
draws: 1000
start: stable
discount_rate: 3.5%
horizon: 20
label: net benefit
unit: EUR
