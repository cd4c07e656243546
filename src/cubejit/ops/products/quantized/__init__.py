"""Products of a few rows with a quantised weight, which is decoded in registers as it streams by."""
