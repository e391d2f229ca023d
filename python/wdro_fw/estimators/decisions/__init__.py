"""Estimators for classic decisions under uncertainty."""
