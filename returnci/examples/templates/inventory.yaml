# The inventory of Puterman's "Markov Decision Processes", section 3.2.2. A state is the stock, and
# an action the order. The best order depends on how many months are left.
name: inventory
model:
  kind: table
  path: inventory.csv
policy: finite_horizon   # the best mean over exactly `horizon` steps
start: 0
gamma: 1
horizon: 3
# final_reward: {1: 1, 2: 2, 3: 3}   # what the stock that is left is worth
label: profit
