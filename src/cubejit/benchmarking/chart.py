"""A table of results as an SVG: one bar for each row, from 1x to its lead, on a logarithmic axis."""

import math
from collections.abc import Iterator
from html import escape

import cubejit as cj
from cubejit.benchmarking.results import BEST, Result, Run, grouped, peers_of, summary
from cubejit.benchmarking.tables import setting

# In pixels.
_WIDTH, _MARGIN, _LINE, _BAR = 860, 16, 16, 10
_LEFT, _RIGHT, _TOP = 450, 810, 96  # of the bars' area
_LABELS = 400  # where they end

# It has a background of its own, since an image follows the system's colours and not its page's.
_STYLE = """
.bold { font-weight: 600 } .large { font-size: 17px }
.paper { fill: #ffffff } .ink { fill: #1f2328 } .faint { fill: #59636e } .line { fill: #d1d9e0 }
.win { fill: #0969da } .loss { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  .paper { fill: #0d1117 } .ink { fill: #f0f6fc } .faint { fill: #9198a1 } .line { fill: #3d444d }
  .win { fill: #4493f8 } .loss { fill: #f0883e }
}
"""


def draw(run: Run) -> str:
    results = [result for result in run.results if result.table == run.results[0].table]
    leads = [duel.lead for result in results if (duel := result.duel())]
    if not leads:
        raise cj.Error("there is no chart, since no row of the first table was timed")
    axis, peers = _Axis(min(leads), max(leads)), peers_of(results)
    rival = peers[0] if len(peers) == 1 else f"the {BEST} of {' and '.join(peers)}"
    title = f"cubejit's speed over {rival.replace('PyTorch', 'eager PyTorch')}"
    body, y = [], _TOP
    for family, rows in grouped(results, lambda result: result.family).items():
        y += _LINE + _LINE // 2
        body.append(_text(_LABELS, y, f"{family}: {summary(rows)}", "ink bold", "end"))
        for result in rows:
            y += _LINE
            body += _row(result, axis, y)
    height = y + _LINE + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
            'font-family="system-ui, sans-serif" font-size="12" role="img">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style>",
            _box(0, 0, _WIDTH, height, "paper"),
            _text(_MARGIN, 30, title, "ink bold large"),
            _text(_MARGIN, 50, f"Geometric mean over {len(leads)} rows: {summary(results)}", "ink"),
            _text(_MARGIN, 68, setting(run), "faint"),
            *axis.lines(y + _LINE // 2),
            *body,
            "</svg>\n",
        ]
    )


class _Axis:
    """It runs from one power of two to another, and holds 1/2 and 2."""

    def __init__(self, least: float, most: float) -> None:
        self._low, self._high = min(-1, math.floor(math.log2(least))), max(1, math.ceil(math.log2(most)))

    def x(self, lead: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (math.log2(lead) - self._low) / (self._high - self._low)

    def lines(self, bottom: int) -> Iterator[str]:
        for power in range(self._low, self._high + 1):
            x, kind = self.x(2.0**power), "line" if power else "faint"
            yield _box(x - 0.5, _TOP + 4, 1, bottom - _TOP, kind)
            yield _text(x, _TOP - 2, f"{2.0**power:.3g}x", "faint", "middle")


def _row(result: Result, axis: _Axis, y: int) -> Iterator[str]:
    yield _text(_LABELS, y, result.label, "ink", "end")
    if not (duel := result.duel()):
        yield _text(axis.x(1) + 4, y, "failed" if result.error else "no peer", "loss")
        return
    start, end = sorted((axis.x(1), axis.x(duel.lead)))
    kind, figure = (
        "loss" if round(duel.lead, 2) < 1 else "win",
        f"{duel.lead:.{2 if duel.lead < 10 else 0}f}x",
    )
    yield _box(start, y - _BAR + 1, end - start, _BAR, kind)
    yield _text(start - 4, y, figure, kind, "end") if kind == "loss" else _text(end + 4, y, figure, kind)


def _box(x: float, y: int, width: float, height: int, classes: str) -> str:
    return f'<rect class="{classes}" x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}"/>'


def _text(x: float, y: int, words: str, classes: str, anchor: str = "start") -> str:
    return f'<text class="{classes}" x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
