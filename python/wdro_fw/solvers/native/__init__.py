"""The compiled solver, and what prepares its input."""
