"""A stencil's loads overlap. Shifting a vector at hand is cheaper than a load across two cache lines."""

from cubejit.backends.cpu.llvm import Builder, Node, Type
from cubejit.backends.cpu.llvm.builder import split_constant

MAX_SHIFT = 4  # elements


class Neighbours:
    def __init__(self, f: Builder) -> None:
        self._f = f
        self._block = f.block
        self._loaded: dict[tuple[object, Node, Type], tuple[int, Node]] = {}

    def forget(self) -> None:
        """Memory may have changed."""
        self._loaded = {}

    def load(self, array: object, index: Node, type_: Type, address: Node) -> Node:
        """`address` is that of the element `index` of `array`."""
        f, length = self._f, type_.length
        if f.block is not self._block:
            self._block, self._loaded = f.block, {}
        root, start = split_constant(index)
        if known := self._loaded.get((array, root, type_)):
            shift, vector = start - known[0], known[1]
            if 0 < abs(shift) <= min(MAX_SHIFT, length // 4):
                missing = f.load(
                    type_.times(abs(shift)), f.offset(address, length - shift if shift > 0 else 0, type_)
                )
                missing = f.shuffle(missing, [n % abs(shift) for n in range(length)])
                picks = [n + shift if n + shift >= 0 else length + n for n in range(length)]
                return f.shuffle(vector, picks, missing)
        self._loaded[array, root, type_] = start, f.load(type_, address)
        return self._loaded[array, root, type_][1]
