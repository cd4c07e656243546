"""Quantised tensors: their formats and layout, and the ways into and out of them."""
