"""Failed checks and prints, as stores of the records that `device.reports` lays out."""

from collections.abc import Sequence

from cubejit.backends.wgpu.lowering.expressions import Emitter, Expr, Replacement, expand, new_buffer
from cubejit.backends.wgpu.lowering.launch import KERNEL, supplied
from cubejit.device import reports
from cubejit.ir import Op, Program, ops
from cubejit.ir.dtypes import u32

REPORT = new_buffer("the report", "global", 2 * (reports.LOG + reports.LOG_WORDS))


def write_records(program: Program) -> list[Op]:
    """Gives the sites."""
    sites = reports.sites(program)
    numbers = {site: number for number, site in enumerate(sites)}

    def rule(out: Emitter, op: Op, args: list[Expr]) -> Replacement:
        if op.code is ops.CHECK:
            with out.when(~args[0]), out.when(_claim(out).eq(0)):
                _write(out, out.number(reports.FAILURE), numbers[op], args[1:])
        elif op.code is ops.PRINT:
            _print(out, numbers[op], args)
        return [] if op in numbers else None

    expand(program, rule)
    return sites


def _claim(out: Emitter) -> Expr:
    return out.atomic("swap", REPORT, out.number(2 * reports.CLAIMED), out.number(1))


def _print(out: Emitter, site: int, shown: Sequence[Expr]) -> None:
    used, length = out.number(2 * reports.LOG_USED), 1 + len(shown)
    with out.when(out.atomic("load", REPORT, used) <= reports.LOG_WORDS):  # so that the count cannot wrap
        start = out.atomic("add", REPORT, used, out.number(length))
        with out.when(start + length <= reports.LOG_WORDS):
            _write(out, start + reports.LOG, site, shown)


def _write(out: Emitter, start: Expr, site: int, shown: Sequence[Expr]) -> None:
    record = [[out.number(site), supplied(out, KERNEL, u32)], *(value.words() for value in shown)]
    for place, halves in enumerate(record):
        for half, word in enumerate(halves):
            out.store(REPORT, start * 2 + (2 * place + half), [word])
