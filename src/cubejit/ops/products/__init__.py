"""`matmul`: its meaning, and a module for each way to compute it."""
