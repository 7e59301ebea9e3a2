# The returns of finished, independent runs of the policy. No model is needed.
model:
  kind: returns
  path: returns.csv         # one column, `return`; 39 rows are the fewest for delta 0.05
gamma: 0.99                 # the discount with which those returns were summed
delta: 0.05
