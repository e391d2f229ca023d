"""Checks of the maths of a part that is written in Python."""
