# What a year's insurance claims cost. All of its numbers are invented.
name: claims
model:
  kind: table
  path: claims.csv       # the course of one claim; each distribution is drawn afresh when it is paid
  columns: {reward: cost}
  terminal: [closed]
start: reported
gamma: 1
copies: poisson(100)     # the number of claims in the year
objective: minimize
side: upper
delta: 0.005
quantiles: [0.5, 0.995]
label: cost of claims
unit: EUR
