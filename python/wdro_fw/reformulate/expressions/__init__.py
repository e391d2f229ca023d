"""One tree for every piecewise-affine loss, however it was given."""
