# A release gate: returnci certify gate.yaml --at-least 195. Needs: pip install gymnasium
# This config runs the code in agent.py, so treat it as you would a script.
model:
  kind: gymnasium
  id: CartPole-v1
policy: {kind: python, function: "agent:act"}
gamma: 1
delta: 0.05                 # at most this share of runs may miss
confidence: 0.95            # how sure the verdict must be
simulation: {trajectories: 100, seed: 0}    # fix the number before you look
