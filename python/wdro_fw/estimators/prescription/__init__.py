"""Choosing an action for each patient, and judging that choice honestly."""
