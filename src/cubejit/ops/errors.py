"""The library's refusals. Each is cubejit's error, and also the one that NumPy would raise."""

import numpy as np

import cubejit as cj


class ShapeError(cj.LaunchError, ValueError):
    pass


class ArgumentTypeError(cj.LaunchError, TypeError):
    pass


class AxisError(cj.LaunchError, np.exceptions.AxisError):
    def __init__(self, message: str) -> None:
        cj.LaunchError.__init__(self, message)
        np.exceptions.AxisError.__init__(self, message)
