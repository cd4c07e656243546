"""Where work on some arrays runs: the device, the stream, and what happens around it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from cubejit.device.device import Device, HostDevice
from cubejit.device.tape import Int, Tape
from cubejit.runtime import aliasing, catalog, staging
from cubejit.runtime.operands import Operand


def choose_device(tape: Tape, operands: Sequence[Operand]) -> Device:
    first = next((operand for operand in operands if operand.device), None)
    if first is None or first.device is None:
        return catalog.record_current(tape)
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


class Placement(NamedTuple):
    stream: Int
    addresses: Sequence[Int]  # where the device sees each array
    mirror: staging.Mirror | None = None  # what keeps the memory there alive, if the arrays do not


@contextmanager
def placed(
    tape: Tape, device: Device, operands: Sequence[Operand], written: Sequence[int]
) -> Iterator[Placement]:
    """Surrounds work on these arrays: the copies, the order of streams, and what their frameworks need."""
    if isinstance(device, HostDevice):
        placing: AbstractContextManager[Placement] = nullcontext(
            Placement(0, [each.address for each in operands])
        )
    elif operands and not operands[0].device:
        tape.replayable = False
        placing = _on_mirror(device, operands, written)
    else:
        placing = _on_streams(tape, device, operands)
    try:
        with placing as placement:
            for place, operand in enumerate(operands):
                operand.before_launch(placement.stream, place in written)
            yield placement
    finally:
        for operand in operands:
            if isinstance(operand, staging.AlignedCopy):
                operand.write_back()


@contextmanager
def _on_streams(tape: Tape, device: Device, operands: Sequence[Operand]) -> Iterator[Placement]:
    """On the first framework's stream, in order with those of any others."""
    streams = [stream for operand in _one_per_stream(operands) if (stream := operand.stream()) is not None]
    stream = streams[0] if streams else tape.call(device.current_stream).integer()
    others = [other for other in streams[1:] if other != stream]
    for other in others:
        tape.call(device.order, other, stream)
    yield Placement(stream, [operand.address for operand in operands])
    for other in others:
        tape.call(device.order, stream, other)
    for operand in operands:
        operand.after_launch(stream)


def _one_per_stream(operands: Sequence[Operand]) -> list[Operand]:
    return list(
        {operand if operand.has_own_stream else type(operand): operand for operand in operands}.values()
    )


@contextmanager
def _on_mirror(device: Device, operands: Sequence[Operand], written: Sequence[int]) -> Iterator[Placement]:
    mirror = staging.Mirror(device, operands)
    yield Placement(device.current_stream(), mirror.addresses, mirror)
    mirror.write_back(written)
    device.sync()
