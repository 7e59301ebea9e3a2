# Your model as a table with one row an outcome. Replace the rows of table.csv with your own.
model:
  kind: table
  path: table.csv         # state, action, next_state, probability, reward; optionally terminated
  # terminal: [sold]      # states that end the run on entry
policy: optimal           # or uniform, or {kind: table, actions: {good: run, worn: service}}
objective: maximize       # minimize if the rewards are costs
start: good               # or {good: 0.8, worn: 0.2}
gamma: 0.995              # the discount; 1 for none
horizon: 104              # steps in a run, or inf
delta: 0.05               # the chance of a miss that you can bear
side: lower               # a floor; `upper` gives a ceiling, and `both` an interval
# thresholds: [700]       # also bound P(return < 700)
