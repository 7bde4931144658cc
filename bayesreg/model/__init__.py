"""What a user describes: priors, formulas, expressions and models. No data and no fitting."""
