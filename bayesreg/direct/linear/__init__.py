"""Exact answers for linear models."""
