"""The special instructions as inline PTX."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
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

    @property
    def kind(self) -> Instruction:
        instruction: Instruction = self.op.attr.instruction
        return instruction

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

    def accumulator(self) -> list[Operand]:
        first = int(constant_of(self.op.args[0]))
        return _elements(self.op.attr.buffers[0].dtype, self.arrays[0], self["n"] // 2, first)

    def pins(self) -> list[Operand]:
        """Ties accumulators to this place, so that the compiler moves no access to them across it."""
        local = [buffer for buffer in self.op.attr.keeps if buffer.space == "local"]
        return [
            pin
            for buffer, name in zip(local, self.kept, strict=True)
            for pin in _elements(buffer.dtype, name, buffer.length)
        ]


def statements(run: Sequence[Names], *, arch: int) -> Iterator[str]:
    sites = [Site(**vars(names), arch=arch) for names in run]
    for together, group in itertools.groupby(sites, lambda s: s.kind in (ins.WGMMA_FENCE, ins.WGMMA)):
        members = list(group)
        yield from [_products(members)] if together else (_PRINTERS[s.kind](s) for s in members)


def _operand(dtype: DType, text: str) -> Operand:
    if dtype.size == 1:
        return "r", f"(u32){text}"
    return {"f32": "f", "f64": "d"}.get(dtype.name) or {2: "h", 4: "r", 8: "l"}[dtype.size], text


def _elements(dtype: DType, array: str, count: int, first: int = 0) -> list[Operand]:
    return [(f"+{_operand(dtype, '')[0]}", f"{array}[{k}]") for k in range(first, first + count)]


def _asm(
    text: str, inputs: Sequence[Operand] = (), outputs: Sequence[Operand] = (), memory: bool = True
) -> str:
    lists = [", ".join(f'"{kind}"({value})' for kind, value in each) for each in (outputs, inputs)]
    clobbers = ' : "memory"' * memory
    return f'asm volatile("{text}" : {lists[0]} : {lists[1]}{clobbers});'


def _numbered(first: int, count: int) -> str:
    return _braced(f"%{k}" for k in range(first, first + count))


def _braced(registers: Iterable[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def _plain(text: str) -> Callable[[Site], str]:
    """An instruction whose operands are its shared places and then its own, and whose text shows options."""
    return lambda s: _asm(
        text.format(**s.op.attr.options), [*map(s.shared, range(len(s.pointers))), *s.inputs()]
    )


def _barrier_init(s: Site) -> str:
    fences = " fence.mbarrier_init.release.cluster;" * (s.arch >= 90)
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


def _bulk_prefetch(s: Site) -> str:
    operands = [("l", f"(u64){s.pointers[0]} & ~15ull"), ("r", f"{s.args[0]} & ~15")]
    return _asm("cp.async.bulk.prefetch.L2.global [%0], %1;", operands, memory=False)


def _tma_load(s: Site) -> str:
    rank, inputs = len(s["map"].axes), s.inputs()
    taps = rank - 2 if s["map"].boxes.corners else 0
    # PTX counts axes from the innermost.
    operands = [*inputs[:rank][::-1], *inputs[rank : rank + taps][::-1], *inputs[rank + taps :]]
    kind = f"{rank}d.shared::cluster.global{'.im2col' * bool(taps)}.mbarrier::complete_tx::bytes"
    kind += ".multicast::cluster" * s["multicast"]
    rest = f", {_numbered(3 + rank, taps)}" * bool(taps) + f", %{3 + rank + taps}" * s["multicast"]
    text = _hinted(s, f"cp.async.bulk.tensor.{kind}", f"[%0], [%1, {_numbered(3, rank)}], [%2]{rest}")
    return _asm(text, [s.shared(0), ("l", f"{s.map}"), s.shared(1), *operands])


def _tma_store(s: Site) -> str:
    rank = len(s["map"].axes)
    kind = f"cp{'.reduce' * s['add']}.async.bulk.tensor.{rank}d.global.shared::cta{'.add' * s['add']}"
    text = f"{kind}.bulk_group [%1, {_numbered(2, rank)}], [%0];"
    return _asm(text, [s.shared(0), ("l", f"{s.map}"), *s.inputs()[::-1]])


def _hinted(s: Site, instruction: str, operands: str) -> str:
    if not s["streamed"]:
        return f"{instruction} {operands};"
    policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy;"
    return f"{{ {policy} {instruction}.L2::cache_hint {operands}, policy; }}"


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
    if total.size == 8 and s.arch < 90:  # the same lanes, as two halves of m by two halves of k
        kind, inputs = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64", s.inputs()
        lines = [f"{result} = {value};" for result, value in zip(s.results, s.args[6:], strict=True)]
        for m, k in itertools.product(range(2), repeat=2):
            sums = [("+d", result) for result in s.results[2 * m :][:2]]
            text = f"{kind} {{%0, %1}}, {{%2}}, {{%3}}, {{%0, %1}};"
            lines.append(_asm(text, [inputs[m + 2 * k], inputs[4 + k]], sums, memory=False))
        return " ".join(lines)
    kind = f"m16n8k{max(8, 32 // s['a'].size)}.row.col.{_type_names(total, s['a'], s['b'], total)}"
    registers = ", ".join(_numbered(first, count) for first, count in ((0, 4), (4, 4), (8, 2), (10, 4)))
    return _asm(f"mma.sync.aligned.{kind} {registers};", s.inputs(), s.outputs(), memory=False)


def _products(sites: Sequence[Site]) -> str:
    """Fences and wgmma in one statement. Naming the accumulators once halves the time to compile."""
    held = [s.pins() if s.kind is ins.WGMMA_FENCE else s.accumulator() for s in sites]
    outputs = list(dict.fromkeys(itertools.chain(*held)))
    inputs = list(dict.fromkeys(operand for s in sites for operand in s.inputs()))
    places = {operand: f"%{k}" for k, operand in enumerate([*outputs, *inputs])}
    lines = [
        "wgmma.fence.sync.aligned;"
        if s.kind is ins.WGMMA_FENCE
        else _wgmma(s, [places[each] for each in own], [places[each] for each in s.inputs()])
        for s, own in zip(sites, held, strict=True)
    ]
    return _asm(f"{{ .reg .pred p; {' '.join(lines)} }}", inputs, outputs)


def _wgmma(s: Site, sums: Sequence[str], inputs: Sequence[str]) -> str:
    total, (*a, b, accumulate) = s.op.attr.buffers[0].dtype, inputs
    from_registers = len(a) > 1
    kind = f"m64n{s['n']}k{32 // s['a'].size}.{_type_names(total, s['a'], s['b'])}"
    operands = [_braced(sums), _braced(a) if from_registers else a[0], b, "p", *["1", "1"] * total.is_float]
    if s["a"].size == 2:
        operands += [str(int(s[flag])) for flag in ("transpose_a", "transpose_b")[from_registers:]]
    return f"setp.ne.b32 p, {accumulate}, 0; wgmma.mma_async.sync.aligned.{kind} {', '.join(operands)};"


def _wgmma_wait(s: Site) -> str:
    """The pins come after it: as its own operands they could be copied before it, while still in flight."""
    return _asm(f"wgmma.wait_group.sync.aligned {s['pending']:d};") + _asm("", (), s.pins())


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
    ins.BULK_PREFETCH: _bulk_prefetch,
    ins.TMA_LOAD: _tma_load,
    ins.TMA_STORE: _tma_store,
    ins.TMA_PREFETCH_MAP: lambda s: _asm("prefetch.tensormap [%0];", [("l", f"{s.map}")]),
    ins.TMA_COMMIT: _plain("cp.async.bulk.commit_group;"),
    ins.TMA_WAIT: lambda s: _asm(f"cp.async.bulk.wait_group{'.read' * s['read']} {s['pending']:d};"),
    ins.PROXY_FENCE: _plain("fence.proxy.async.shared::cta;"),
    ins.SYNC_CLUSTER: lambda s: _asm(
        f"barrier.cluster.arrive{'' if s['publishes'] else '.relaxed'}; barrier.cluster.wait;"
    ),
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
    ins.WGMMA_COMMIT: _plain("wgmma.commit_group.sync.aligned;"),
    ins.WGMMA_WAIT: _wgmma_wait,
    ins.PTX: _users_ptx,
}
