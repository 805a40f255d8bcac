"""Base classes of the public estimators."""
