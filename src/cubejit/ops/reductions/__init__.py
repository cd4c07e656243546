"""One engine for every reduction: `operators` says what is computed, `gpu` and `cpu` how."""
