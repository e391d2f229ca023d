"""How a radius is chosen: the automatic rule, the grid, and the cross-validation."""
