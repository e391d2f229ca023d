"""What losses, norms, ambiguity sets and solvers promise each other."""
