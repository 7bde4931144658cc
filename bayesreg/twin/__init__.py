"""The PyMC side. It is given the model and the design matrix, and shares no algebra with the direct side."""
