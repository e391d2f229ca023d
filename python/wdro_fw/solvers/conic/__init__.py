"""The route through cvxpy. All modules but `solver` import it, so import those only when needed."""
