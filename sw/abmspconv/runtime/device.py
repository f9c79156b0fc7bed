"""What the driver needs from a core, simulated or real."""

from typing import Protocol


class Device(Protocol):
    """A core's registers, and one region of the memory that it masters. Offsets are in bytes."""

    def read_register(self, offset: int) -> int: ...

    def write_register(self, offset: int, value: int) -> None: ...

    def allocate(self, size: int) -> int:
        """Replace the region with one of `size` bytes, holding anything; return its bus address."""
        ...

    def read_memory(self, offset: int, size: int) -> bytes: ...

    def write_memory(self, offset: int, data: bytes) -> None: ...

    def wait(self) -> None:
        """Return at the interrupt, or after a moment without it. The driver checks the status."""
        ...

    def close(self) -> None: ...
