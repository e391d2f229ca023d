"""Decisions that are written as expressions, with uncertain constraints and second stages."""
