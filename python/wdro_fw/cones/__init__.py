"""Cone programs in plain numbers: reading them from cvxpy, scaling them, and the judge."""
