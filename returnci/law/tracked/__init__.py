"""The law of the return under a policy that looks at the return so far."""
