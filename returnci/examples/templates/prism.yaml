# How long can an upload take? In a clone of returnci, this needs: pip install ".[prism]"
model:
  kind: prism
  path: upload.nm       # the PRISM language, or a .jani, .drn or .umb file
  constants: {N: 20}    # the values of its undefined constants
  reward: time          # the reward structure to add up
  until: delivered      # the label at which a run ends
objective: minimize     # the rewards are costs
gamma: 1
side: upper             # a ceiling
label: time
unit: ms
