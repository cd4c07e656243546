"""Division by a number that is known before the launch."""

from numbers import Integral
from typing import Any

from cubejit.errors import KernelError, LaunchError
from cubejit.frontend import Scalar, messages, struct
from cubejit.frontend.primitives import cast, describe, truth
from cubejit.frontend.trace import active
from cubejit.ir.dtypes import u32, u64
from cubejit.lang.arithmetic import integer_type
from cubejit.lang.functions import leading_zeros, mul_hi
from cubejit.lang.vectors import per_lane

_GREATEST = u32.limits[1]


def require(condition: Any, complaint: str) -> None:
    """For what is made on the host or in a kernel: fails now if the answer is known, or else at run time."""
    known = truth(condition)
    if known is False:
        raise LaunchError(complaint)
    messages.check(known, KernelError, complaint)


@struct(init=False)
class FastDivmod:
    """Divides by `divisor` with a multiplication and a shift, exactly for every u32.

    Make it on the host and pass it in. `divmod(n, d)`, `n // d` and `n % d` work on it too.
    """

    divisor: Any
    multiplier: Any
    shift: Any

    def __init__(self, divisor: Any) -> None:
        if not (divisor.dtype.is_integer if isinstance(divisor, Scalar) else isinstance(divisor, Integral)):
            raise LaunchError(f"FastDivmod needs an integer, not {describe(divisor)}.")
        require(
            (divisor >= 1) & (divisor <= _GREATEST),
            f"FastDivmod needs a divisor from 1 to {_GREATEST}, not {divisor}.",
        )
        self.divisor = u32(divisor)
        self.shift = 32 - leading_zeros(self.divisor - 1)
        excess = (u64(1) << u64(self.shift)) - u64(self.divisor)
        self.multiplier = u32((excess << 32) // u64(self.divisor) + 1)

    def divmod(self, n: Any) -> tuple[Any, Any]:
        """n // divisor and n % divisor, in the type of n."""
        if active.get() is None:
            return n // int(self.divisor), n % int(self.divisor)
        dtype = integer_type("FastDivmod", n)
        word = per_lane(_as_u32, cast(n, dtype))
        # The sum has 33 bits. The mask tells the compiler that the shift is never too wide.
        quotient = u32((u64(mul_hi(word, self.multiplier)) + word) >> (self.shift & 63))
        return cast(quotient, dtype), cast(word - quotient * self.divisor, dtype)

    __array_ufunc__ = None  # so that NumPy's scalars leave the operators below to this class

    def __rdivmod__(self, n: Any) -> tuple[Any, Any]:
        return self.divmod(n)

    def __rfloordiv__(self, n: Any) -> Any:
        return self.divmod(n)[0]

    def __rmod__(self, n: Any) -> Any:
        return self.divmod(n)[1]


def _as_u32(n: Any) -> Any:
    if n.dtype is not u32:
        messages.check(
            (n >= 0) & (n <= _GREATEST), KernelError, f"FastDivmod divides a u32, and {n} is not one."
        )
    return u32(n)
