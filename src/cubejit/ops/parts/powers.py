"""The powers of two next to a positive number. Either may be the number itself."""


def power_above(n: int) -> int:
    return 1 << (n - 1).bit_length()


def power_below(n: int) -> int:
    return 1 << n.bit_length() - 1
