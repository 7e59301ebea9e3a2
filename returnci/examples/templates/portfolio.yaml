# The credit loss on a book of loans, which all share one economy. Its numbers are invented.
name: portfolio
model:
  kind: table
  path: grades.csv       # one loan with an exposure of 1
  terminal: [defaulted]
parameters:
  lost: 0.45             # the share of the exposure that a default loses
# Or remove these, and draw it under `parameters`, as in `stress: lognormal(mean=1, sd=0.7)`.
scenarios:
  - {name: growth, weight: 0.70, stress: 0.6}
  - {name: slowdown, weight: 0.25, stress: 1.5}
  - {name: crisis, weight: 0.05, stress: 4}
copies: loans.csv        # a row for each loan, with its `start` and its `exposure`
discount_rate: 3%
horizon: 3
objective: minimize
side: upper
delta: 0.005
quantiles: [0.95, 0.995]
label: loss
unit: EUR
