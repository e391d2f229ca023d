"""The methods that solve a cone program."""
