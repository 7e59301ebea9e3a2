# A Gymnasium environment that publishes its table. Needs: pip install gymnasium
model:
  kind: gymnasium
  id: FrozenLake-v1
  options: {map_name: 4x4}  # passed to gymnasium.make
policy: optimal             # or {kind: epsilon_greedy, epsilon: 0.1}
gamma: 0.99
# horizon: 100              # by default, the environment's own step limit
delta: 0.05
