"""Derives the constants of the math fallbacks and writes src/cubejit/lang/fallbacks/coefficients.py.

Run `python tools/fit_polynomials.py`. Each polynomial is a weighted minimax fit (Remez's exchange on a grid).
Its coefficients are rounded one at a time, lowest first, and the rest refitted to make up for the rounding.
"""

import itertools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/cubejit/lang/fallbacks/coefficients.py"
TYPES = {"f32": np.float32, "f64": np.float64}
GRID = 600
mp.mp.prec = 400


@dataclass
class Fit:
    """A polynomial P that is near `exact` on `interval`; an error in P costs `weight` times as much."""

    name: str
    use: str
    terms: dict[str, int]
    interval: tuple[float, float]
    exact: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]


def odd(name, function, terms, bound):
    return Fit(
        name,
        f"{name.lower()}(x) = x + x^3 P(x^2), |x| <= {bound}",
        terms,
        (0, bound**2),
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
    )


def of_ratio(name, use, terms, shift, bound, function):
    """For a function that is 0 at 0 and flat far out. In an exponent, its absolute error counts."""
    return Fit(
        name,
        f"{use} = t P(t - 1/2), t = x / (x + {shift})",
        terms,
        (-0.5, 0.5 - shift / (bound + shift)),
        lambda u: function(shift * (u + 0.5) / (0.5 - u)) / (u + 0.5),
        lambda u: u + 0.5,
    )


FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x^2 P(x), |x| <= 0.347",
        {"f32": 5, "f64": 10},
        (-0.347, 0.347),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / abs(mp.expm1(x)),
    ),
    Fit(
        "LOG",
        "log((1 + x) / (1 - x)) = 2 x + x^3 P(x^2), |x| <= 0.172",
        {"f32": 3, "f64": 7},
        (0, 0.172**2),
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z / 2,
    ),
    Fit(
        "LONG_LOG",
        "log((2 + x) / (2 - x)) = x + x^3 / 12 + x^5 P(x^2), |x| <= 0.344",
        {"f32": 3, "f64": 7},
        (0, 0.344**2),
        lambda z: (2 * mp.atanh(mp.sqrt(z) / 2) / mp.sqrt(z) - 1 - z / 12) / z**2,
        lambda z: z**2,
    ),
    odd("SIN", mp.sin, {"f32": 3, "f64": 6}, 0.8),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2), |x| <= 0.8",
        {"f32": 4, "f64": 7},
        (0, 0.8**2),
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
    ),
    odd("ASIN", mp.asin, {"f32": 5, "f64": 12}, 0.5),
    odd("ATAN", mp.atan, {"f32": 8, "f64": 19}, 1),
    odd("SINH", mp.sinh, {"f32": 3, "f64": 7}, 1),
    Fit(
        "ERF",
        "erf(x) = -expm1(-x + x P(x)), 0 <= x <= 6",
        {"f32": 8, "f64": 24},
        (0, 6),
        lambda x: mp.log(mp.erfc(x)) / x + 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
    ),
    of_ratio(
        "ERFC",
        "log((1 + x) erfc(x)) + x^2",
        {"f32": 11, "f64": 26},
        2,
        28,
        lambda x: mp.log((1 + x) * mp.erfc(x)) + x**2,
    ),
    of_ratio(
        "STIRLING",
        "lgamma(x + 1) - (x + 1/2) log(x + 1) + x",
        {"f32": 9, "f64": 22},
        2,
        mp.inf,
        lambda x: mp.loggamma(x + 1) - (x + 0.5) * mp.log1p(x) + x,
    ),
    Fit(
        "LOG_SINC",
        "log(sin(pi x) / (pi x)) = x^2 P(x^2), |x| <= 0.5",
        {"f32": 6, "f64": 13},
        (0, 0.25),
        lambda z: mp.log(mp.sincpi(mp.sqrt(z))) / z,
        lambda z: z,
    ),
]


def alternating_peaks(errors, count):
    """The indices of `count` large errors of alternating sign."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        sizes = [abs(errors[i]) for i in peaks]
        least = sizes.index(min(sizes))
        if len(peaks) == count + 1 or least in (0, len(peaks) - 1):
            del peaks[0 if sizes[0] < sizes[-1] else -1]
        else:  # an inner one takes its smaller neighbour along
            first = least - (sizes[least - 1] < sizes[least + 1])
            del peaks[first : first + 2]
    return peaks


def minimax(points, terms):
    """The polynomial with the least worst weighted error on the (x, y, weight) points, and that error."""
    nodes = [(3 * k + 1) * len(points) // (3 * terms + 3) for k in range(terms + 1)]
    while True:
        chosen = [points[i] for i in nodes]
        rows = [[x**k for k in range(terms)] + [(-1) ** i / w] for i, (x, _, w) in enumerate(chosen)]
        *polynomial, _ = mp.lu_solve(rows, [y for _, y, _ in chosen])
        errors = [w * (mp.polyval(polynomial[::-1], x) - y) for x, y, w in points]
        peaks = alternating_peaks(errors, terms + 1)
        if peaks == nodes:
            return polynomial, max(map(abs, errors))
        nodes = peaks


def rounded_minimax(fit, terms, number):
    """Coefficients of type `number`, lowest first, and the worst relative error that they leave."""
    low, high = map(mp.mpf, fit.interval)
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    points = [(x, fit.exact(x), fit.weight(x)) for x in grid]
    coefficients = []
    for left in range(terms, 0, -1):
        lowest = number(minimax(points, left)[0][0])
        coefficients.append(lowest)
        points = [(x, (y - float(lowest)) / x, w * abs(x)) for x, y, w in points]
    return coefficients, max(abs(y * w) for _, y, w in points)


def split(value, widths):
    """`value` as a sum of floats with that many significant bits each."""
    parts = []
    for width in widths:
        with mp.workprec(width):
            part = +value
        parts.append(float(part))
        value -= part
    return parts


def table(name, comment, rows):
    body = "".join(f"{dtype}: ({', '.join(map(str, row))}),\n" for dtype, row in rows.items())
    return f"# {comment}\n{name} = {{\n{body}}}\n"


def polynomial_table(fit):
    fitted = {dtype: rounded_minimax(fit, terms, TYPES[dtype]) for dtype, terms in fit.terms.items()}
    errors = " and ".join(f"{float(error):.1e}" for _, error in fitted.values())
    return table(fit.name, f"{fit.use}, to {errors}", {dtype: row for dtype, (row, _) in fitted.items()})


def parts_table(name, comment, value, widths):
    rows = {dtype: [TYPES[dtype](part) for part in split(value, bits)] for dtype, bits in widths.items()}
    return table(name, comment, rows)


def main():
    with mp.workprec(1400):
        two_over_pi = int(mp.ldexp(2 / mp.pi, 1280))
    pieces = [f'"{two_over_pi >> shift & (1 << 320) - 1:080x}"' for shift in range(960, -1, -320)]
    sections = [
        '"""Written by tools/fit_polynomials.py. Constant terms come first; errors are relative."""',
        "from cubejit.ir.dtypes import f32, f64\n",
        *map(polynomial_table, FITS),
        parts_table(
            "LN2",
            "A sum whose first part, times any exponent, is exact",
            mp.log(2),
            {"f32": (15, 24), "f64": (42, 53)},
        ),
        parts_table("HALF_PI", "A sum", mp.pi / 2, {"f32": [24] * 3, "f64": [53] * 3}),
        parts_table("LOG10_E", "A sum", 1 / mp.log(10), {"f32": [24] * 2, "f64": [53] * 2}),
        parts_table("TWELFTH", "A sum", 1 / mp.mpf(12), {"f32": [24] * 2, "f64": [53] * 2}),
        "# 2 / pi in fixed point",
        "TWO_OVER_PI_BITS = 1280",
        "TWO_OVER_PI = int(\n{},\n16)".format("\n".join(pieces)),
    ]
    OUTPUT.write_text("\n".join(sections))
    subprocess.run([sys.executable, "-m", "ruff", "format", OUTPUT], check=True)


if __name__ == "__main__":
    main()
