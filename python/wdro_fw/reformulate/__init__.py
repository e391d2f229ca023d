"""The maths that turns a worst case into a cone program."""
