"""Weighted points of θ, and peaks. They are given a log density, and know nothing of models."""
