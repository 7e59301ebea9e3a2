"""Linear systems with Gaussian noise."""
