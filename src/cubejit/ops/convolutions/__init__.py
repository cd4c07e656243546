"""`conv` and its relatives: their meaning, and a module for each way to compute them."""
