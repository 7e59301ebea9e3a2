# Transitions that you observed. The more you state below, the narrower the interval.
# What you state is assumed and cannot be checked, so leave out what you are unsure of.
model:
  kind: log
  path: log.csv             # state, reward, next_state; optionally action, terminated, truncated, episode
  reward_range: [-20, 10]   # no reward can ever lie outside this
  states: [good, worn, broken]  # every state that there is
  rewards: fixed            # the same whenever a transition happens; or random, or terminal
  # support: support.csv    # the possible pairs of state, next_state
policy: logged              # the one that made the log
start: good
gamma: 0.99
horizon: 50
delta: 0.05
