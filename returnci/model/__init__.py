"""A finite model, a policy, and the Markov chain that the two make together."""
