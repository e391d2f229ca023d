"""Standard errors, intervals and tests for the coefficients of a linear model."""
