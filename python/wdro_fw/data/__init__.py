"""Reads and checks what users pass in: arguments, rows, targets, tables and Dask collections."""
