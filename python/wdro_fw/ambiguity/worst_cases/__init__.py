"""The distributions in a Wasserstein ball that a conic program or a search finds."""
