"""Conic programs that ambiguity sets and solvers share. These modules import cvxpy."""
