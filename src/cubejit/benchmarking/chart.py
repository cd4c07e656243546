"""A table of results as an SVG: one bar for each row, from 1x to its lead, on a logarithmic axis."""

import math
import re
from collections.abc import Iterator
from html import escape

import cubejit as cj
from cubejit import workloads
from cubejit.benchmarking.results import Result, Run, coverage, grouped, is_loss, mean_leads, peers_of
from cubejit.benchmarking.tables import setting

# In pixels. It is as wide as a page on GitHub, and a long table has two columns.
_WIDTH, _MARGIN, _TOP = 880, 16, 100
_LINE, _BAR, _GAP = 15, 9, 6
_LETTER = 5.25  # the mean width of a label's letter, and a little more
_FIGURES = 62  # after the longest bar
_LEAST_BARS, _LEAST_STEP = 110, 30  # the axis, and the distance between its lines
_LONGEST_COLUMN = 24  # rows

_EAGER = "PyTorch"

# It has a background of its own, since an image may follow the system's colours and not its page's.
_STYLE = """
.bold { font-weight: 600 } .medium { font-size: 13px } .large { font-size: 18px } .pale { opacity: 0.3 }
.paper { fill: #ffffff } .ink { fill: #1f2328 } .faint { fill: #59636e } .line { fill: #e4e8ec }
.halo { stroke: #ffffff; stroke-width: 3; paint-order: stroke }
.win { fill: #0969da } .loss { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  .paper { fill: #0d1117 } .ink { fill: #f0f6fc } .faint { fill: #9198a1 } .line { fill: #262c36 }
  .win { fill: #4493f8 } .loss { fill: #f0883e } .pale { opacity: 0.4 } .halo { stroke: #0d1117 }
}
"""


def draw(run: Run) -> str:
    """The first table."""
    results = [row for row in run.results if row.table == run.results[0].table and not row.has_no_peer]
    leads = [lead for result in results for lead in _leads(result)]
    if not leads:
        raise cj.Error("there is no chart, since no row of the first table was timed")
    columns = _in_columns([_Family(*each) for each in grouped(results, lambda row: row.family).items()])
    width = _column_width(len(columns))
    height = _TOP + max(map(_height, columns)) + _MARGIN
    title, means, key = _captions(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
        'role="img" font-family="-apple-system, Segoe UI, Helvetica, Arial, sans-serif" font-size="11">',
        f"<title>{escape(f'{title}. {means}')}</title><style>{_STYLE}</style>",
        f'<rect class="paper" width="{_WIDTH}" height="{height}" rx="6"/>',
        _text(_MARGIN, 32, title, "ink bold large"),
        _text(_MARGIN, 53, means, "ink medium"),
        _text(_MARGIN, 71, setting(run), "faint"),
        _text(_MARGIN, 86, key, "faint"),
    ]
    labels = min(max(family.width for column in columns for family in column), _widest_label(len(columns)))
    for place, families in enumerate(columns):
        left, y = _MARGIN + place * (width + _MARGIN), _TOP
        axis = _Axis(leads, left + labels + _GAP, left + width - _FIGURES)
        for family in families:
            parts += family.drawn(left, y, axis)
            y += _height([family])
        parts += (_text(axis.x(lead), y + _GAP, f"{lead:g}x", "faint", "middle") for lead in axis.marks)
    return "\n".join([*parts, "</svg>\n"])


def _captions(results: list[Result]) -> tuple[str, str, str]:
    peers = peers_of(results)
    names = {peer: f"eager {peer}" if peer == _EAGER else peer for peer in peers}
    means = [
        f"{lead:.2f}x {names.get(peer, 'the best of each row')}" for peer, lead in mean_leads(results).items()
    ]
    key = "Each bar is the peer's time over cubejit's, on a logarithmic axis."
    if len(peers) > 1 and _EAGER in peers:
        key += " Pale bars and grey figures are over eager PyTorch, where another peer beats it."
    return (
        f"cubejit's speed over {'the best of ' * (len(peers) > 1)}{' and '.join(names.values())}",
        f"Geometric mean of {coverage(results)}: {', '.join(means)}",
        key,
    )


def _leads(result: Result) -> list[float]:
    """Over the best peer, and then over eager PyTorch if that is visibly more."""
    best, eager = result.duel(), result.duel(_EAGER)
    if not best:
        return []
    return [best.lead, eager.lead] if eager and eager.lead > 1.1 * best.lead else [best.lead]


class _Axis:
    def __init__(self, leads: list[float], left: float, right: float) -> None:
        self.left, self._low, high = left, math.log2(min(1, *leads)), math.log2(max(2, *leads))
        self._doubling = (right - left) / (high - self._low)
        step = math.ceil(_LEAST_STEP / self._doubling)
        powers = range(math.ceil(self._low), math.floor(high) + 1)
        self.marks = [2.0**power for power in powers if power % step == 0]

    def x(self, lead: float) -> float:
        return self.left + self._doubling * (math.log2(lead) - self._low)


class _Family:
    """Its heading says once what all its labels have in common."""

    def __init__(self, name: str, rows: list[Result]) -> None:
        notes = [re.split(r", (?![^(]*\))", row.label) for row in rows]  # but not inside brackets
        words = [note for note in notes[0] if note[:1].isalpha() and len(rows) > 1]  # a size needs its place
        shared = [note for note in words if all(note in each for each in notes)]
        self._name, self.rows = name, rows
        common = ", ".join(note for note in shared if note != name)
        self._legend = "; ".join(filter(None, [workloads.legend(name), common and f"all {common}"]))
        self._labels = [_tight(", ".join(note for note in each if note not in shared)) for each in notes]
        self.width = _LETTER * max(map(len, self._labels))

    def drawn(self, left: float, top: int, axis: _Axis) -> Iterator[str]:
        y = top + _LINE
        yield (
            f'<text class="faint" x="{left:.1f}" y="{y}"><tspan class="ink bold medium">{escape(self._name)}'
            f'</tspan><tspan dx="{_GAP}">{escape(_tight(self._legend))}</tspan></text>'
        )
        for lead in axis.marks:
            yield _box(axis.x(lead) - 0.5, y + 4, 1, _LINE * len(self.rows), "faint" if lead == 1 else "line")
        room = round((axis.left - _GAP - left) / _LETTER)
        for label, row in zip(self._labels, self.rows, strict=True):
            y += _LINE
            yield _text(left, y, label if len(label) <= room else f"{label[: room - 1]}…", "ink")
            yield from _bars(_leads(row), axis, y)


def _bars(leads: list[float], axis: _Axis, y: int) -> Iterator[str]:
    if not leads:
        yield _text(axis.x(1) + 4, y, "failed", "loss")
        return
    kinds = ["loss" if is_loss(lead) else "win" for lead in leads]
    for lead, kind, shade in reversed([*zip(leads, kinds, ("", " pale"), strict=False)]):
        start, end = sorted((axis.x(1), axis.x(lead)))
        yield _box(start, y - _BAR + 1, end - start, _BAR, kind + shade)
    best, *eager = (f"{lead:.{2 if lead < 2 else 1 if lead < 10 else 0}f}x" for lead in leads)
    after = "".join(f'<tspan class="faint" dx="4" font-weight="400">{figure}</tspan>' for figure in eager)
    x = axis.x(max(1, *leads)) + 4
    yield f'<text class="{kinds[0]} bold halo" x="{x:.1f}" y="{y}">{best}{after}</text>'


def _in_columns(families: list[_Family]) -> list[list[_Family]]:
    """The largest family first, each in the column that is shortest so far."""
    is_long = len(families) > 1 and sum(len(family.rows) for family in families) > _LONGEST_COLUMN
    are_narrow = max(family.width for family in families) <= _widest_label(2)
    columns: list[list[_Family]] = [[], []] if is_long and are_narrow else [[]]
    for family in sorted(families, key=lambda family: -len(family.rows)):
        min(columns, key=_height).append(family)
    return columns


def _height(families: list[_Family]) -> int:
    return sum((len(family.rows) + 1) * _LINE + 2 * _GAP for family in families)


def _column_width(columns: int) -> float:
    return (_WIDTH - _MARGIN) / columns - _MARGIN


def _widest_label(columns: int) -> float:
    return _column_width(columns) - _GAP - _LEAST_BARS - _FIGURES


def _tight(label: str) -> str:
    return re.sub(r" x |(?<=\d)x(?=\d)", "\N{MULTIPLICATION SIGN}", label)


def _box(x: float, y: int, width: float, height: int, classes: str) -> str:
    return f'<rect class="{classes}" x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}"/>'


def _text(x: float, y: int, words: str, classes: str, anchor: str = "start") -> str:
    return f'<text class="{classes}" x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
