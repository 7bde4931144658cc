"""Linear models whose likelihood is not normal. The closed form is repeated, and weights then correct it."""
