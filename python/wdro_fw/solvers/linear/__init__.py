"""Linear models, on the compiled core and in cvxpy."""
