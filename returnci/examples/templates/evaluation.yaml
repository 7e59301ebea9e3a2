# The file that an agent's evaluation wrote: returnci certify evaluation.yaml --at-least 100
# The sample holds 150 runs of a CartPole controller that takes a quarter of its actions at random.
model:
  kind: returns
  path: monitor.csv    # or evaluations.npz, or any table with a `return` column
delta: 0.05            # at most this share of runs may miss
confidence: 0.95       # how sure the verdict must be
