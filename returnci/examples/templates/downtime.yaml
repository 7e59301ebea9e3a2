# Two pumps, of which one is enough. Rates are for an hour, and all of the numbers are invented.
name: downtime
model:
  kind: rates
  path: downtime.csv     # a `reward` column would be paid at each jump
  rewards: {down: 1}     # paid for each hour in the state
start: both_up
gamma: 1                 # the discount for one hour
horizon: 8760            # any length of time
objective: minimize
side: upper
quantiles: [0.5, 0.95, 0.995]
label: downtime
unit: hours
