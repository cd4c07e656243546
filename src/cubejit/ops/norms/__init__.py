"""Softmax, the norms and their gradients: one engine for rows, and a small piece for each function."""
