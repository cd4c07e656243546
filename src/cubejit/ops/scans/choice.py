"""A rule picks the way, since the tuner's choice would change the order of float operations."""

from cubejit.ops.scans.problem import Problem
from cubejit.ops.scans.serial import Serial
from cubejit.ops.scans.tiled import Tiled


def way(problem: Problem) -> Serial | Tiled:
    serial = Serial.of(problem)
    return serial if serial.suits(problem) else Tiled.of(problem)
