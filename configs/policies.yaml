# Which policy promises the most? Run with `returnci sweep configs/policies.yaml`.
# A firm sells a safe product, or a risky one that earns more on average and may be recalled.
model:
  kind: table
  rows:
    - [trading, safe, trading, 0.5, 4]
    - [trading, safe, trading, 0.5, 6]
    - [trading, risky, trading, 0.97, 10]
    - [trading, risky, recall, 0.03, -60]
    - [recall, fix, trading, 0.5, -10]
    - [recall, fix, recall, 0.5, -10]
gamma: 0.999
horizon: 52
side: lower
sweep:
  horizon: [13, 52, 260]
  policy:
    - optimal
    - uniform
    - {kind: table, actions: {trading: safe}}
