"""Attention: the softmax of scaled products, applied to values without ever being stored."""
