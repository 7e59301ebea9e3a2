"""The policy with the best guarantee, and a bound that no policy can beat."""
