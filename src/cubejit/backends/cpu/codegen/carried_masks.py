"""The mask that a loop carries from one trip to the next.

Without mask registers, LLVM would squeeze it into bytes and back on every trip. There it is kept as 32-bit
lanes, the way that comparisons give it.
"""

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.values import Lanes, Varying
from cubejit.backends.cpu.llvm import Builder, Node

MAX_DEPTH = 4  # of the logic that is done on wide lanes


def stow(gang: Gang, mask: Lanes, within: Node | None = None) -> Node:
    """The lanes of `mask` that are in a stowed mask too."""
    f, vector = gang.f, gang.vector(mask)
    stowed = vector if gang.machine.has_mask_registers else _widened(f, vector, MAX_DEPTH)
    return f.all_of(within, stowed) if within else stowed


def unstow(gang: Gang, stowed: Node) -> Node:
    return stowed if stowed.type.bits == 1 else gang.f.compare("slt", stowed, 0)


def has_lanes(gang: Gang, stowed: Node) -> Node:
    f = gang.f
    while stowed.type.nbytes > gang.machine.vector_bytes:
        half = stowed.type.length // 2
        stowed = f.any_of(f.shuffle(stowed, range(half)), f.shuffle(stowed, range(half, 2 * half)))
    return gang.any(Varying(unstow(gang, stowed)))


def _widened(f: Builder, mask: Node, depth: int) -> Node:
    instruction = mask.text.partition(" ")[0]
    if depth and instruction in ("and", "or", "xor"):
        a, b = (_widened(f, operand, depth - 1) for operand in mask.operands)
        return f.binary(instruction, a, b)
    return f.resize(mask, 32, signed=True)
