"""Estimates and approximate posteriors for non-linear models."""
