"""What each mode and swizzle of the copy engine leaves in shared memory, byte for byte."""

import numpy as np
from boxes import LOADS, load

PROBES = {name: lambda case=case: load(case)[1].view(np.uint8) for name, case in LOADS.items()}
