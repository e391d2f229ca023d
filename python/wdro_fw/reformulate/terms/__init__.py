"""The ways to state one worst case, in the objective or in a constraint."""
