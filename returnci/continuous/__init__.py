"""Systems with a continuous state, and models with linear structure."""
