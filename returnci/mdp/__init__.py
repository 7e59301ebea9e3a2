"""Models, policies, solving and simulation, on numpy and scipy alone."""
