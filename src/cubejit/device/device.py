"""A place where kernels run."""

from abc import ABC, abstractmethod

from cubejit.device.backend import Compiler, Executable, Source
from cubejit.targets import Target


class Device(ABC):
    def __init__(self, name: str, compiler: Compiler) -> None:
        self.name = name
        self.compiler = compiler

    @property
    def target(self) -> Target:
        return self.compiler.target

    @abstractmethod
    def load(self, source: Source, binary: bytes) -> Executable: ...


class HostDevice(Device):
    """A device whose kernels work on host memory. Its launches wait, and raise what the kernel reports."""
