"""Rows in Dask collections, which are read where they lie."""
