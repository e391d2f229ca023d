"""The built-in transport norms."""
