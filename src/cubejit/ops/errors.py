"""The library's refusals. Each is cubejit's error, and also the one that NumPy would raise."""

import cubejit as cj


class ShapeError(cj.LaunchError, ValueError):
    pass


class ArgumentTypeError(cj.LaunchError, TypeError):
    pass
