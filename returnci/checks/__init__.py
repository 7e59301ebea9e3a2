"""Checks of a model against reality: `audit`, the scores of `fit`, and `monitor`."""
