"""The worst mean loss of any fitted model, near its rows."""
