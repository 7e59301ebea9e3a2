# Your model as numpy arrays: numpy.savez("arrays.npz", P=P, R=R).
model:
  kind: arrays
  path: arrays.npz
  layout: sas             # the axes of P: sas, ass or ssa. It is never guessed.
  transitions: P
  rewards: R              # shaped (S,), (S, A) or like P
  # terminal: [2]         # states that end the run on entry
policy: optimal           # or {kind: array, path: arrays.npz, key: my_policy}
start: 0                  # or the name of an array of probabilities
gamma: 0.99
horizon: 100
delta: 0.05
