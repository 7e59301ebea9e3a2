"""Results as text, tables, figures and a run folder."""
