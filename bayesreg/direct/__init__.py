"""The direct side: closed form, quadrature and Laplace. It shares no algebra with the PyMC twin."""
