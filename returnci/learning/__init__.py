"""Low-rank models fitted under each loss, and the audit of a model against an environment."""
