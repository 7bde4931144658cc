"""Given θ: the marginal likelihood, and the normal posterior of the coefficients and the effects."""
