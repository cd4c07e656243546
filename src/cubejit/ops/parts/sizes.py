"""Sizes that kernels are built from."""

VECTOR_BYTES = 16  # of a GPU's widest access


def power_above(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << (n - 1).bit_length()


def power_below(n: int) -> int:
    """The greatest power of two that is at most `n`."""
    return 1 << n.bit_length() - 1
