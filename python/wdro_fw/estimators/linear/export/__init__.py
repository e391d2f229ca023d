"""A linear model for serving without this package."""
