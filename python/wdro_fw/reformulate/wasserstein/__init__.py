"""The dual of the worst mean over a Wasserstein ball."""
