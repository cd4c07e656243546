"""Records what an H100 makes of the probes in tests/recordings, which the simulator is then held to.

Run `python tools/record.py [folder]` on a machine with an H100.
"""

import runpy
import sys
from pathlib import Path

import numpy as np

import cubejit as cj

TESTS = Path(__file__).parents[1] / "tests"
RECORDINGS = TESTS / "recordings"

if __name__ == "__main__":
    sys.path.append(str(TESTS))
    folder = Path(sys.argv[1]) if sys.argv[1:] else RECORDINGS
    with cj.device("cuda"):
        for module in sorted(RECORDINGS.glob("*.py")):
            if probes := runpy.run_path(str(module)).get("PROBES"):
                np.savez_compressed(folder / module.stem, **{name: probe() for name, probe in probes.items()})
                print(f"Recorded {len(probes)} probes of {module.stem}.")
