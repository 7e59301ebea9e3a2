"""Low-rank models, fitted under one loss in each file."""
