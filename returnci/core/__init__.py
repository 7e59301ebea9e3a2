"""What every package shares: errors, limits, the question, the ledger of delta, and results."""
