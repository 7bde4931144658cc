"""Files to typed columns. Nothing here knows of models."""
