# The value in a year of 100 independent BBB bonds. The chances and values are those of the
# CreditMetrics Technical Document (1997).
model:
  kind: table
  rows:
    - [BBB, hold, AAA, 0.0002, 109.37]
    - [BBB, hold, AA, 0.0033, 109.19]
    - [BBB, hold, A, 0.0595, 108.66]
    - [BBB, hold, unchanged, 0.8693, 107.55]
    - [BBB, hold, BB, 0.0530, 102.02]
    - [BBB, hold, B, 0.0117, 98.10]
    - [BBB, hold, CCC, 0.0012, 83.64]
    - [BBB, hold, default, 0.0018, 51.13]
  terminal: [AAA, AA, A, unchanged, BB, B, CCC, default]
gamma: 1
horizon: 1
copies: 100
side: lower
delta: 0.005
quantiles: [0.005, 0.05]
