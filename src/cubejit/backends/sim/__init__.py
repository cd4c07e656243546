"""The simulator: it interprets the traced IR on NumPy, and reports what hardware would let pass.

launch runs a grid batch by batch. interpreter takes a batch through the program's blocks, as scheduler says.
memory checks each access; races compares it with earlier ones, in the order that ordering and signals keep.
instructions/ has the special hardware: barriers, copy engines, clusters and matrix units.
"""

from cubejit.backends.sim.device import Simulator, open_compiler, open_device

__all__ = ["Simulator", "open_compiler", "open_device"]
