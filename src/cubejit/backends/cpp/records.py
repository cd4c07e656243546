"""Failed checks and prints, as the records that `device.reports` lays out."""

import itertools
from collections.abc import Sequence

from cubejit.backends.cpp.types import to_bits
from cubejit.backends.cpp.writer import Writer
from cubejit.device import reports
from cubejit.ir import Op, Program, Value


class Records:
    def __init__(self, out: Writer, program: Program) -> None:
        self._out = out
        self._sites = {op: number for number, op in enumerate(reports.sites(program))}

    def print(self, op: Op) -> None:
        self._write("record_print", self._words(op, op.args))

    def check(self, checks: Sequence[Op]) -> None:
        """Records the first that fails. Choosing its words compiles twice as fast as a record for each."""
        out = self._out
        oks = [out[check.args[0]] for check in checks]
        records = [self._words(check, check.args[1:]) for check in checks]
        with out.block(f"if (__builtin_expect(!({' & '.join(oks)}), 0))"):
            words = []
            for *earlier, chosen in itertools.zip_longest(*records, fillvalue="0"):
                for ok, word in zip(oks[-2::-1], earlier[::-1], strict=True):
                    if word != chosen:
                        chosen = out.variable("u64", f"{ok} ? (u64){chosen} : (u64){word}")
                words.append(chosen)
            self._write("record_failure", words)

    def _words(self, site: Op, shown: Sequence[Value]) -> list[str]:
        return [str(self._sites[site]), *(to_bits(self._out[value], value.dtype) for value in shown)]

    def _write(self, helper: str, words: Sequence[str]) -> None:
        self._out.line(f"{helper}(report, flag, first_site + {', '.join(words)});")
