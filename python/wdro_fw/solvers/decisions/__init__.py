"""Takes a decision from its form to its solution, on any backend."""
