"""Each likelihood as an observed variable."""
