"""Every operation, declared once.

A traced program leaves regions with EXIT and has the total integer operations. The passes turn it into a
lowered one, which has no BLOCK, EXIT, FLOOR_DIV, MOD, SHL or SHR; the opcodes marked "lowered" take over.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubejit.ir import semantics
from cubejit.ir.nodes import Opcode


def _lanewise(name: str, meaning: Callable[..., Any]) -> Opcode:
    return Opcode(name, "none", meaning)


def _math(name: str, meaning: Callable[..., Any]) -> Opcode:
    return _lanewise(name, semantics.in_double(meaning))


# Values.
CONST = Opcode("const", "none")  # attr: a NumPy scalar of the type's carrier, the same in every lane
UNDEFINED = Opcode("undefined", "none")  # lowered: stands where no unit will look
PACK = Opcode("pack", "none")  # (*scalars) -> vector
EXTRACT = Opcode("extract", "none")  # (vector) -> scalar; attr: the lane

# Lane-wise operations. Operands and result have one type and one number of lanes, unless noted.
# Storage floats (f16, bf16, ...) appear only in SELECT and the conversions. None of them ever traps.

# On integers, which wrap, and on f32 and f64.
ADD = _lanewise("add", np.add)
SUB = _lanewise("sub", np.subtract)
MUL = _lanewise("mul", np.multiply)
NEG = _lanewise("neg", np.negative)
ABS = _lanewise("abs", np.abs)
MIN = _lanewise("min", np.minimum)  # passes NaN on; of two zeros, either
MAX = _lanewise("max", np.maximum)

# On bool too; these give bool.
EQ = _lanewise("eq", np.equal)
NE = _lanewise("ne", np.not_equal)
LT = _lanewise("lt", np.less)
LE = _lanewise("le", np.less_equal)

# On integers and bool.
AND = _lanewise("and", np.bitwise_and)
OR = _lanewise("or", np.bitwise_or)
XOR = _lanewise("xor", np.bitwise_xor)
NOT = _lanewise("not", np.invert)

# On integers.
FLOOR_DIV = _lanewise("floor_div", np.floor_divide)  # by zero gives 0, MIN // -1 wraps
MOD = _lanewise("mod", np.remainder)  # by zero gives 0
SHL = _lanewise("shl", np.left_shift)  # a negative or too wide shift gives 0
SHR = _lanewise("shr", np.right_shift)  # ... or the sign
QUOTIENT = _lanewise("quotient", semantics.quotient)  # lowered: truncates; never by 0, never MIN by -1
REMAINDER = _lanewise("remainder", np.fmod)  # lowered: what QUOTIENT leaves
SHIFT_LEFT = _lanewise("shift_left", np.left_shift)  # lowered: by less than the width
SHIFT_RIGHT = _lanewise("shift_right", np.right_shift)  # lowered: likewise; arithmetic if signed
MUL_HI = _lanewise("mul_hi", semantics.mul_hi)
COUNT_ONES = _lanewise("count_ones", semantics.count_ones)
LEADING_ZEROS = _lanewise("leading_zeros", semantics.leading_zeros)  # the width for 0
REVERSE_BITS = _lanewise("reverse_bits", semantics.reverse_bits)

# On f32 and f64, correctly rounded.
DIV = _lanewise("div", np.divide)
SQRT = _lanewise("sqrt", np.sqrt)
FMA = _lanewise("fma", semantics.fma)
FLOOR = _lanewise("floor", np.floor)
CEIL = _lanewise("ceil", np.ceil)
TRUNC = _lanewise("trunc", np.trunc)
ROUND = _lanewise("round", np.rint)
RECIPROCAL = _lanewise("reciprocal", np.reciprocal)  # lowered: of a normal f32, and only within 1 ulp
COPYSIGN = _lanewise("copysign", np.copysign)

# On f32 and f64, within 4 ulp. A target without one gets the language's fallback while tracing.
FMOD = _lanewise("fmod", np.fmod)  # exact
RSQRT = _math("rsqrt", lambda x: 1 / np.sqrt(x))
SIN = _math("sin", np.sin)
COS = _math("cos", np.cos)
TAN = _math("tan", np.tan)
ASIN = _math("asin", np.arcsin)
ACOS = _math("acos", np.arccos)
ATAN = _math("atan", np.arctan)
ATAN2 = _math("atan2", np.arctan2)
SINH = _math("sinh", np.sinh)
COSH = _math("cosh", np.cosh)
TANH = _math("tanh", np.tanh)
ASINH = _math("asinh", np.arcsinh)
ACOSH = _math("acosh", np.arccosh)
ATANH = _math("atanh", np.arctanh)
EXP = _math("exp", np.exp)
EXP2 = _math("exp2", np.exp2)
EXPM1 = _math("expm1", np.expm1)
LOG = _math("log", np.log)
LOG2 = _math("log2", np.log2)
LOG1P = _math("log1p", np.log1p)
ERF = _math("erf", semantics.erf)
POW = _math("pow", np.float_power)
HYPOT = _math("hypot", np.hypot)

SELECT = _lanewise("select", np.where)  # (condition, if true, if false)

# Conversions: the result has another type.
BITCAST = _lanewise("bitcast", semantics.bitcast)  # to a type of the same size; neither is bool
# Between integers it wraps, to floats it rounds, from floats to integers it truncates and saturates (NaN
# gives 0), to bool it is `!= 0`. A storage float converts only to and from f32.
CAST = _lanewise("cast", semantics.cast)
SATURATING_CAST = _lanewise("saturating_cast", semantics.saturating_cast)  # f32 to a storage float

# Positions, as i64; attr: the axis.
UNIT_POS = Opcode("unit_pos", "none")  # in a `Cubes` grid, whose axis 0 is x
CUBE_POS = Opcode("cube_pos", "none")
CUBE_COUNT = Opcode("cube_count", "none")
POSITION = Opcode("position", "none")  # in an `Over` grid, whose axes follow the shape
EXTENT = Opcode("extent", "none")

# Memory. The offset is an i64 (or, once lowered, an i32) count of elements; a vector covers consecutive
# ones. Where the scalar predicate is false nothing is touched, and a result is zero bits.
DECLARE = Opcode("declare", "write")  # attr: a shared or local Buffer, uninitialised from here on
FREE = Opcode("free", "write")  # attr: a shared Buffer, whose bytes later ones may take
LOAD = Opcode("load", "read")  # (offset, predicate) -> value; attr: Access
STORE = Opcode("store", "write")  # (offset, predicate, value); attr: Access
# (offset, predicate, [expected], [value]) -> the old value, but nothing for "store"; attr: Atomic
ATOMIC = Opcode("atomic", "write")
FENCE = Opcode("fence", "write")  # attr: Scope

# Collectives. A plane is `plane_dim` units with consecutive flat positions; its operations act on the units
# that reach them together by the program's structure. Operands are scalars.
SYNC_CUBE = Opcode("sync_cube", "collective")
SYNC_PLANE = Opcode("sync_plane", "collective")
BALLOT = Opcode("ballot", "collective")  # (bool) -> u64, whose bit n is lane n's vote
# (value, i32 operand) -> the source lane's value, or the unit's own if that lane is absent; attr: ShuffleMode
SHUFFLE = Opcode("shuffle", "collective")
# These two take 32- and 64-bit numbers and have fallbacks; attr: Combine, whose min and max pass NaN on.
PLANE_REDUCE = Opcode("plane_reduce", "collective")
PLANE_SCAN = Opcode("plane_scan", "collective")  # inclusive

# What only some hardware has; attr: an Issue of one of `cubejit.ir.instructions`.
INSTRUCTION = Opcode("instruction", "collective")

# Reports to the host; attr: Message. Shown values are scalars.
CHECK = Opcode("check", "write")  # (ok, *shown): records a failure, and the unit goes on
PRINT = Opcode("print", "write")  # (*shown)

# Control flow.
IF = Opcode("if", "control")  # (condition); regions: then, else; results: what the arm yields
BLOCK = Opcode("block", "control")  # one region; results: what it yields, or an EXIT carries
LOOP = Opcode("loop", "control")  # (*initial); one region with arguments; results: what an EXIT carries
YIELD = Opcode("yield", "control")  # (*values): ends a region; a loop's starts again with these arguments
EXIT = Opcode("exit", "control")  # (*results); attr: the enclosing BLOCK or LOOP to leave
REPEAT = Opcode("repeat", "control")  # lowered: (again, *next arguments, *results) ends a loop's region

COMPARISONS = frozenset({EQ, NE, LT, LE})
CONVERSIONS = frozenset({BITCAST, CAST, SATURATING_CAST})
TERMINATORS = frozenset({YIELD, EXIT, REPEAT})
