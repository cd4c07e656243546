"""Runs a loaded kernel on its arguments: the device, the stream, and what happens around the launch."""

from collections.abc import Sequence
from typing import NamedTuple

from cubejit.device.backend import Executable
from cubejit.device.device import Device, HostDevice, entered
from cubejit.device.tape import Int, Tape
from cubejit.ir import Program
from cubejit.runtime import aliasing, catalog, staging
from cubejit.runtime.arguments import Arguments
from cubejit.runtime.grids import Grid
from cubejit.runtime.operands import Operand

_get_entered = entered.get


class Variant(NamedTuple):
    """A kernel as loaded for one signature."""

    executable: Executable
    program: Program
    written: Sequence[int]  # places among the array arguments


def choose_device(tape: Tape, operands: Sequence[Operand]) -> Device:
    first = next((operand for operand in operands if operand.device), None)
    if first is None or first.device is None:
        return catalog.device(tape.call(_get_entered).pin())
    for operand in operands:
        if operand.device is not first.device and (
            operand.device or not isinstance(first.device, HostDevice)
        ):
            place = operand.device.name if operand.device else "the host"
            raise operand.refusal(
                f"is on {place}, but {first.name} is on {first.device.name}; move one of them"
            )
    return first.device


def check_writable(operands: Sequence[Operand], written: Sequence[int]) -> None:
    for place in written:
        operand = operands[place]
        if operand.read_only:
            raise operand.refusal("is read-only, but the kernel writes to it")
        if aliasing.overlaps_itself(operand):
            raise operand.refusal(
                f"overlaps itself (shape {tuple(operand.shape)}, strides {tuple(operand.strides)}), "
                "but the kernel writes to it; pass an array with an element for every index"
            )
    staging.check_aligned_copies(operands, written)


def run(tape: Tape, device: Device, variant: Variant, grid: Grid, arguments: Arguments) -> None:
    operands = [array.operand for array in arguments.arrays]
    try:
        if isinstance(device, HostDevice):
            _launch(tape, variant, grid, arguments, 0)
        elif operands and not operands[0].device:
            _run_on_mirror(tape, device, variant, grid, arguments)
        else:
            _run_on_streams(tape, device, variant, grid, arguments)
    finally:
        for operand in operands:
            if isinstance(operand, staging.AlignedCopy):
                operand.write_back()


def _launch(tape: Tape, variant: Variant, grid: Grid, arguments: Arguments, stream: Int) -> None:
    counts = (variant.executable.resident_cubes(), 1, 1) if grid.counted_by else grid.counts
    for place, array in enumerate(arguments.arrays):
        array.operand.before_launch(stream, place in variant.written)
    variant.executable.record(tape, variant.program, counts, arguments.words(), stream)


def _run_on_streams(tape: Tape, device: Device, variant: Variant, grid: Grid, arguments: Arguments) -> None:
    """Launches on the first framework's stream, in order with those of any others."""
    operands = [array.operand for array in arguments.arrays]
    streams = [stream for operand in _one_per_stream(operands) if (stream := operand.stream()) is not None]
    stream = streams[0] if streams else tape.call(device.current_stream).integer()
    others = [other for other in streams[1:] if other != stream]
    for other in others:
        tape.call(device.order, other, stream)
    _launch(tape, variant, grid, arguments, stream)
    for other in others:
        tape.call(device.order, stream, other)
    for operand in operands:
        operand.after_launch(stream)


def _one_per_stream(operands: Sequence[Operand]) -> list[Operand]:
    return list(
        {operand if operand.has_own_stream else type(operand): operand for operand in operands}.values()
    )


def _run_on_mirror(tape: Tape, device: Device, variant: Variant, grid: Grid, arguments: Arguments) -> None:
    tape.replayable = False
    mirror = staging.Mirror(device, [array.operand for array in arguments.arrays])
    for array, address in zip(arguments.arrays, mirror.addresses, strict=True):
        array.words[0] = address
    stream = device.current_stream()
    _launch(tape, variant, grid, arguments, stream)
    mirror.write_back(variant.written)
    device.sync()
