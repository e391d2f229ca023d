"""Curves, interactions and signs for the linear estimators."""
