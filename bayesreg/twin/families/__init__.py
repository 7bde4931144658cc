"""Each likelihood as an observed variable, and as a distribution for draws.

A saved sample is read without PyMC, and SciPy's distributions are slow to load, so each is imported where it is used.
"""
