"""Raw pandas and Polars tables, as matrices."""
