"""What vectors cannot do: a loop over the lanes, in a function of its own to keep the kernel small."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cubejit.backends.cpu.codegen.gang import Gang
from cubejit.backends.cpu.codegen.values import Lanes, Varying
from cubejit.backends.cpu.llvm import TRUE, VOID, Builder, Loop, Node, Type, counting, when, word, zero

UNROLLED = 8


@contextmanager
def lanes_of(f: Builder, bits: Node) -> Iterator[Node]:
    """A loop over the numbers of the set bits."""
    with when(f, f.compare("ne", bits, 0)), Loop(f, bits) as loop:
        (left,) = loop.args
        yield f.resize(f.intrinsic("cttz", left, TRUE), 64)
        left = f.binary("and", left, f.sub(left, 1))
        loop.again(f.compare("ne", left, 0), left)


def each_lane(
    gang: Gang,
    key: object,
    mask: Lanes,
    operands: Sequence[Lanes],
    action: Callable[..., Node | None],
    returns: Type = VOID,
    is_usual: bool = False,
) -> Node:
    """Runs `action(builder, *what the lane holds of operands)` for each lane of `mask`, in order.

    Calls with the same `key` and types share the code. What `action` gives, of type `returns`, is collected
    in a vector with zeros for the other lanes. Code that `is_usual` gets a faster loop for a full mask.
    """
    f, width = gang.f, gang.width
    args, units = [gang.bits(mask)], []
    for operand in operands:
        if isinstance(operand, Varying):
            args.append(f.slot(operand.vector.type, len(args)))
            units.append(operand.vector.type.times(gang.items(operand)))
            f.store(operand.vector, args[-1])
        else:
            args.append(operand.node)
            units.append(VOID)
    collected = returns.times(returns.length * width)
    if returns != VOID:
        args.append(f.slot(collected, len(args)))
        f.store(zero(collected), args[-1])

    def write(h: Builder) -> None:
        lanes, *rest = h.parameters

        def run(lane: Node, ahead: int = 0) -> None:
            def place(array: Node, unit: Type) -> Node:
                return h.offset(h.offset(array, h.mul(lane, unit.length), unit), ahead * unit.length, unit)

            pairs = zip(rest, units, strict=False)
            if result := action(
                h, *(arg if unit == VOID else h.load(unit, place(arg, unit)) for arg, unit in pairs)
            ):
                h.store(result, place(rest[-1], returns))

        if is_usual and width >= UNROLLED:
            with when(h, h.compare("eq", lanes, (1 << width) - 1)):
                with counting(h, word(0), word(width // UNROLLED)) as group:
                    for ahead in range(UNROLLED):
                        run(h.mul(group, UNROLLED), ahead)
                h.leave()
        with lanes_of(h, lanes) as lane:
            run(lane)

    types = [arg.type for arg in args]
    called = f.call(f.module.helper((key, is_usual, returns, *units, *types), types, write), VOID, *args)
    return called if returns == VOID else f.load(collected, args[-1])
