"""For tests that need a process of their own."""

import os
import subprocess
import sys


def printed_by(script, folder, *arguments):
    """What a script prints, with three threads for the CPU. It must succeed and complain of nothing."""
    (folder / "script.py").write_text(script)
    result = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", folder / "script.py", *arguments],
        env={**os.environ, "CUBEJIT_THREADS": "3"},
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert result.returncode == 0 and "Traceback" not in result.stderr, result.stdout + result.stderr
    return result.stdout
