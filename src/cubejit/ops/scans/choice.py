"""A rule picks the way, since the tuner's choice would change the order of float operations."""

from cubejit.ops.scans.problem import Problem
from cubejit.ops.scans.serial import Serial
from cubejit.ops.scans.tiled import Tiled


def way(problem: Problem) -> Serial | Tiled:
    serial, tiled = Serial.of(problem), Tiled.of(problem)
    return serial if serial.suits(problem) and not tiled.is_staged else tiled
