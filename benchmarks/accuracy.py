"""Measures each math function's worst error on each device, and prints the table of docs/accuracy.md.

Usage: python benchmarks/accuracy.py [--device cpu --device cuda ...] [--samples N]
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import cubejit as cj

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from math_cases import CASES, evaluate, ulp_errors

TYPES = {"f32": np.float32, "f64": np.float64}


def present_devices() -> list[str]:
    try:
        cj.device("cuda")
    except cj.LaunchError:
        return ["cpu", "sim"]
    return ["cpu", "sim", "cuda"]


def references(name: str, samples: int) -> list[tuple[list[np.ndarray], np.ndarray]]:
    """For each type, operands and their exact results."""
    drawn = [CASES[name].arguments(dtype, samples, seed=1) for dtype in TYPES.values()]
    return [(operands, CASES[name].exact(*operands)) for operands in drawn]


def worst_error(device: str, name: str, operands: list[np.ndarray], exact: np.ndarray) -> float:
    with cj.device(device):
        return float(ulp_errors(evaluate(getattr(cj, name), *operands), exact).max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="may be repeated; by default, all that are present")
    parser.add_argument("--samples", type=int, default=1_000_000, help="per function and type")
    options = parser.parse_args()
    devices = options.device or present_devices()

    with ThreadPoolExecutor() as pool:
        known = pool.map(partial(references, samples=options.samples), CASES)
        rows = {
            name: [worst_error(device, name, *typed) for device in devices for typed in both]
            for name, both in zip(CASES, known, strict=True)
        }
    print("| Function |", " | ".join(f"{device} {dtype}" for device in devices for dtype in TYPES), "|")
    print("|---|" + "--:|" * len(devices) * len(TYPES))
    for name, errors in rows.items():
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error in errors), "|")
    sys.exit("Some errors exceed 4 ulp." if np.max(list(rows.values())) > 4 else 0)


if __name__ == "__main__":
    main()
