"""`cumsum` and `scan`."""
