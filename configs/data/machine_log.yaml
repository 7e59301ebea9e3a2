# No model, only a log: 4,000 simulated weeks of the machine in ../machine.csv, in one long run.
model:
  kind: log
  path: machine_log.csv
  reward_range: [-20, 10]
  states: [good, worn]
  support: machine_support.csv
  rewards: fixed
start: good
gamma: 0.995
horizon: 104
side: lower
