"""The policy with the best mean return."""
