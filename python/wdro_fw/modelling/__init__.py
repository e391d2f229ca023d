"""`Problem`, which joins a task, an ambiguity set and a solver, and what is built on it."""
