"""The special instructions as inline PTX."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cubejit.backends.cpp import Names
from cubejit.device import reports
from cubejit.ir import DType, constant_of
from cubejit.ir import instructions as ins
from cubejit.ir.instructions import Instruction

PATIENCE = 4 * 10**9  # nanoseconds that a checked kernel waits on a barrier

Operand = tuple[str, str]  # an asm constraint and a C++ expression
_TYPES = {"i8": "s8", "i32": "s32"}


@dataclass(frozen=True)
class Site(Names):
    """One INSTRUCTION operation, and its operands as inline PTX takes them."""

    arch: int

    def __getitem__(self, option: str) -> Any:
        return self.op.attr.options[option]

    def shared(self, k: int) -> Operand:
        return "r", f"(u32)__cvta_generic_to_shared({self.pointers[k]})"

    def inputs(self) -> list[Operand]:
        values = self.op.args[len(self.pointers) :]
        return [_operand(value.dtype, text) for value, text in zip(values, self.args, strict=True)]

    def outputs(self) -> list[Operand]:
        return [
            (f"={_operand(v.dtype, name)[0]}", name)
            for v, name in zip(self.op.results, self.results, strict=True)
        ]

    def pins(self) -> list[Operand]:
        """Ties accumulators to this place, so that the compiler moves no access to them across it."""
        local = [buffer for buffer in self.op.attr.keeps if buffer.space == "local"]
        return [
            pin
            for buffer, name in zip(local, self.kept, strict=True)
            for pin in _elements(buffer.dtype, name, buffer.length)
        ]


def statement(names: Names, *, arch: int) -> str:
    return _PRINTERS[names.op.attr.instruction](Site(**vars(names), arch=arch))


def _operand(dtype: DType, text: str) -> Operand:
    if dtype.size == 1:
        return "r", f"(u32){text}"
    return {"f32": "f", "f64": "d"}.get(dtype.name) or {2: "h", 4: "r", 8: "l"}[dtype.size], text


def _elements(dtype: DType, pointer: str, count: int) -> list[Operand]:
    return [(f"+{_operand(dtype, '')[0]}", f"({pointer})[{k}]") for k in range(count)]


def _asm(
    text: str, inputs: Sequence[Operand] = (), outputs: Sequence[Operand] = (), memory: bool = True
) -> str:
    lists = [", ".join(f'"{kind}"({value})' for kind, value in each) for each in (outputs, inputs)]
    clobbers = ' : "memory"' * memory
    return f'asm volatile("{text}" : {lists[0]} : {lists[1]}{clobbers});'


def _numbered(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{k}" for k in range(first, first + count)) + "}"


def _plain(text: str) -> Callable[[Site], str]:
    """An instruction whose operands are its shared places and then its own, and whose text shows options."""
    return lambda s: _asm(
        text.format(**s.op.attr.options), [*map(s.shared, range(len(s.pointers))), *s.inputs()]
    )


def _barrier_init(s: Site) -> str:
    fences = " fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" * (s.arch >= 90)
    return _asm(f"mbarrier.init.shared.b64 [%0], %1;{fences}", [s.shared(0), *s.inputs()])


def _barrier_arrive(s: Site) -> str:
    operands, first = [s.shared(0), *s.inputs()], len(s.results)
    count, nbytes = f"%{first + 1}", f"%{first + 2}"
    once = constant_of(s.op.args[1]) == 1
    if s["remote"]:
        start = f".reg .b32 far; mapa.shared::cluster.u32 far, %0, %{len(operands) - 1}; "
        order = ".release.cluster" * s["publishes"]
        space, token, place = "shared::cluster.b64", "_", "[far]"
    else:
        start, order, space, token, place = "", "", "shared.b64", "%0", "[%1]"
    if s["expects"] and once:
        text = f"mbarrier.arrive.expect_tx{order}.{space} {token}, {place}, {nbytes};"
    elif s.arch < 90 and not once:  # only the arrival that may end the phase needs no count
        early = f"mbarrier.arrive.noComplete.{space} {token}, {place}, rest;"
        text = f".reg .pred p; .reg .b32 rest; sub.u32 rest, {count}, 1; setp.ne.u32 p, rest, 0; @p {early} "
        text += f"mbarrier.arrive.{space} {token}, {place};"
    else:
        text = f"mbarrier.expect_tx.{space} {place}, {nbytes}; " * s["expects"]
        text += f"mbarrier.arrive{order}.{space} {token}, {place}{'' if once else f', {count}'};"
    return _asm(f"{{ {start}{text} }}", operands, s.outputs())


def _barrier_wait(s: Site) -> str:
    kind = ("try_wait" if s.arch >= 90 else "test_wait") + ".parity" * (not s["token"])
    kind += ".acquire.cluster" * (s["scope"] == "cluster")
    (ended,), operands = s.results, [s.shared(0), *s.inputs()]
    if s["patient"]:
        text = f"{{ .reg .pred p; again: mbarrier.{kind}.shared.b64 p, [%0], %1; @!p bra again; }}"
        return f"{_asm(text, operands)} {ended} = true;"
    # It gives up after a while, or soon after any failure, so that a mistake cannot hang the GPU.
    text = (
        "{ .reg .pred p, q; .reg .b64 limit, now, failed; .reg .b32 polls; "
        f"mbarrier.{kind}.shared.b64 p, [%1], %2; @p bra done; "
        f"mov.u64 limit, %%globaltimer; add.u64 limit, limit, {PATIENCE}; mov.u32 polls, 0; "
        f"again: mbarrier.{kind}.shared.b64 p, [%1], %2; @p bra done; "
        "add.u32 polls, polls, 1; setp.lt.u32 q, polls, 64; @q bra again; "
        "ld.volatile.u64 failed, [%3]; mov.u64 now, %%globaltimer; "
        f"setp.ne.u64 q, failed, 0; @q add.u64 now, now, {PATIENCE - 10**6}; "
        "setp.lt.u64 q, now, limit; @q bra again; "
        "done: selp.u32 %0, 1, 0, p; }"
    )
    wait = _asm(text, [*operands, ("l", f"report + {reports.CLAIMED}")], [("=r", "ended")])
    return f"{{ u32 ended; {wait} {ended} = ended; }}"


def _copy_async(s: Site) -> str:
    nbytes = s["nbytes"]
    operands = [s.shared(0), ("l", s.pointers[1]), ("r", f"{s.args[0]} ? {nbytes} : 0")]
    return _asm(
        f"cp.async.{'cg' if nbytes == 16 else 'ca'}.shared.global [%0], [%1], {nbytes}, %2;", operands
    )


def _bulk_copy(s: Site) -> str:
    text = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];"
    return _asm(text, [s.shared(0), ("l", s.pointers[1]), s.shared(2), *s.inputs()])


def _tma_load(s: Site) -> str:
    rank, inputs = len(s["map"].axes), s.inputs()
    taps = rank - 2 if s["map"].boxes.corners else 0
    # PTX counts axes from the innermost.
    operands = [*inputs[:rank][::-1], *inputs[rank : rank + taps][::-1], *inputs[rank + taps :]]
    kind = f"{rank}d.shared::cluster.global{'.im2col' * bool(taps)}.mbarrier::complete_tx::bytes"
    rest = f", {_numbered(3 + rank, taps)}" * bool(taps) + f", %{3 + rank + taps}" * s["multicast"]
    text = f"cp.async.bulk.tensor.{kind}{'.multicast::cluster' * s['multicast']} [%0], [%1, {_numbered(3, rank)}], [%2]{rest};"
    return _asm(text, [s.shared(0), ("l", f"{s.map}"), s.shared(1), *operands])


def _tma_store(s: Site) -> str:
    rank = len(s["map"].axes)
    kind = (
        f"cp{'.reduce' * s['add']}.async.bulk.tensor.{rank}d.global.shared::cta{'.add' * s['add']}.bulk_group"
    )
    return _asm(
        f"{kind} [%1, {_numbered(2, rank)}], [%0];", [s.shared(0), ("l", f"{s.map}"), *s.inputs()[::-1]]
    )


def _remote(s: Site) -> str:
    return f"*(decltype(+{s.pointers[0]}))__cluster_map_shared_rank({s.pointers[0]}, {s.args[0]})"


def _load_matrix(s: Site) -> str:
    count = len(s.results)
    kind = f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * s['transpose']}.shared.b16"
    return _asm(f"{kind} {_numbered(0, count)}, [%{count}];", [s.shared(0)], s.outputs())


def _store_matrix(s: Site) -> str:
    count = len(s.args)
    kind = f"stmatrix.sync.aligned.m8n8.x{count}{'.trans' * s['transpose']}.shared.b16"
    return _asm(f"{kind} [%0], {_numbered(1, count)};", [s.shared(0), *s.inputs()])


def _type_names(*types: DType) -> str:
    return ".".join(_TYPES.get(dtype.name, dtype.name) for dtype in types)


def _mma(s: Site) -> str:
    total = s.op.results[0].dtype
    kind = f"m16n8k{max(8, 32 // s['a'].size)}.row.col.{_type_names(total, s['a'], s['b'], total)}"
    registers = ", ".join(_numbered(first, count) for first, count in ((0, 4), (4, 4), (8, 2), (10, 4)))
    return _asm(f"mma.sync.aligned.{kind} {registers};", s.inputs(), s.outputs(), memory=False)


def _wgmma(s: Site) -> str:
    total, count, inputs = s.op.attr.buffers[0].dtype, s["n"] // 2, s.inputs()
    from_registers, last = len(inputs) > 3, count + len(inputs) - 1
    kind = f"m64n{s['n']}k{32 // s['a'].size}.{_type_names(total, s['a'], s['b'])}"
    operands = [
        _numbered(0, count),
        _numbered(count, 4) if from_registers else f"%{count}",
        f"%{last - 1}",
        "p",
    ]
    operands += ["1", "1"] * total.is_float
    if s["a"].size == 2:
        operands += [str(int(s[flag])) for flag in ("transpose_a", "transpose_b")[from_registers:]]
    text = f"{{ .reg .pred p; setp.ne.b32 p, %{last}, 0; wgmma.mma_async.sync.aligned.{kind} {', '.join(operands)}; }}"
    return _asm(text, inputs, _elements(total, s.pointers[0], count))


def _pinned(text: str) -> Callable[[Site], str]:
    return lambda s: _asm(text.format(**s.op.attr.options), (), s.pins())


def _users_ptx(s: Site) -> str:
    # As octal escapes the text cannot end its string. Percent signs that number no operand are doubled.
    text = "".join(
        "%%" if c == "%" and not following.isdigit() else c
        for c, following in zip(
            s["text"].replace("%%", "%"), s["text"].replace("%%", "%")[1:] + " ", strict=True
        )
    )
    escaped = "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode())
    written = _asm(escaped, s.inputs(), s.outputs(), memory=not s["pure"])
    return written.replace("asm volatile", "asm", 1) if s["pure"] else written


_PRINTERS: dict[Instruction, Callable[[Site], str]] = {
    ins.BARRIER_INIT: _barrier_init,
    ins.BARRIER_ARRIVE: _barrier_arrive,
    ins.BARRIER_EXPECT: _plain("mbarrier.expect_tx.shared.b64 [%0], %1;"),
    ins.BARRIER_WAIT: _barrier_wait,
    ins.COPY_ASYNC: _copy_async,
    ins.COPY_COMMIT: _plain("cp.async.commit_group;"),
    ins.COPY_WAIT: _plain("cp.async.wait_group {pending:d};"),
    ins.COPY_ARRIVE: _plain("cp.async.mbarrier.arrive.shared.b64 [%0];"),
    ins.BULK_COPY: _bulk_copy,
    ins.TMA_LOAD: _tma_load,
    ins.TMA_STORE: _tma_store,
    ins.TMA_PREFETCH_MAP: lambda s: _asm("prefetch.tensormap [%0];", [("l", f"{s.map}")]),
    ins.TMA_COMMIT: _plain("cp.async.bulk.commit_group;"),
    ins.TMA_WAIT: lambda s: _asm(f"cp.async.bulk.wait_group{'.read' * s['read']} {s['pending']:d};"),
    ins.PROXY_FENCE: _plain("fence.proxy.async.shared::cta;"),
    ins.SYNC_CLUSTER: _plain("barrier.cluster.arrive; barrier.cluster.wait;"),
    ins.REMOTE_LOAD: lambda s: f"{s.results[0]} = {_remote(s)};",
    ins.REMOTE_STORE: lambda s: f"{_remote(s)} = {s.args[1]};",
    ins.SYNC_NAMED: lambda s: _asm(
        f"bar.{'sync' if s['wait'] else 'arrive'} %0, {s['units']:d};", s.inputs()
    ),
    ins.SET_MAX_REGISTERS: lambda s: _asm(
        f"setmaxnreg.{'inc' if s['more'] else 'dec'}.sync.aligned.u32 {s['count']:d};"
    ),
    ins.WAIT_FOR_PREVIOUS: _plain("griddepcontrol.wait;"),
    ins.ALLOW_NEXT: _plain("griddepcontrol.launch_dependents;"),
    ins.LOAD_MATRIX: _load_matrix,
    ins.STORE_MATRIX: _store_matrix,
    ins.MMA: _mma,
    ins.SHARED_ADDRESS: lambda s: f"{s.results[0]} = {s.shared(0)[1]};",
    ins.WGMMA: _wgmma,
    ins.WGMMA_FENCE: _pinned("wgmma.fence.sync.aligned;"),
    ins.WGMMA_COMMIT: _plain("wgmma.commit_group.sync.aligned;"),
    ins.WGMMA_WAIT: _pinned("wgmma.wait_group.sync.aligned {pending:d};"),
    ins.PTX: _users_ptx,
}
