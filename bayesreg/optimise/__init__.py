"""Minimisers that know nothing of models."""
