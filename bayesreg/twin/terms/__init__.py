"""Each kind of term as PyMC variables. The terms know the user's model, and not the layout."""
