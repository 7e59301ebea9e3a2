# A year of a server fleet, in which the best mean and the best floor take different policies.
model: {kind: table, path: fleet.csv}    # state, action, next_state, probability, reward
start: healthy
gamma: 1         # no discount
horizon: 52      # weeks
delta: 0.05      # the chance of a miss that you can bear
side: lower      # a floor
label: profit
