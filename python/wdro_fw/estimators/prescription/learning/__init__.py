"""The default models of the outcome and of the action, each chosen on held-out rows."""
