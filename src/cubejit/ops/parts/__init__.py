"""Small pieces that the library's kernels are made of, and that yours can be."""
