"""The matrix units: fragments, and the instructions that multiply them."""
