"""The clock, the reset, and both ends of a stream, for block benches.

Values are sampled at the rising edge and driven just after it. Payloads are unsigned integers:
use a layout's `const(...).as_bits()` and `from_bits(...)`. Randomness follows the bench's seed.
"""

import random
from collections import deque
from collections.abc import Iterable
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

PERIOD_NS = 10
RESET_CYCLES = 16


def clock_of(dut: Any) -> Any:
    return dut.aclk if hasattr(dut, "aclk") else dut.clk


async def start(dut: Any, **inputs: int) -> None:
    """Start the clock, and reset the design with these inputs set. Undriven inputs are random."""
    for name, value in inputs.items():
        getattr(dut, name).value = value
    reset, active = (dut.aresetn, 0) if hasattr(dut, "aresetn") else (dut.rst, 1)
    reset.value = active
    Clock(clock_of(dut), PERIOD_NS, "ns").start(start_high=False)
    await ClockCycles(clock_of(dut), RESET_CYCLES)
    reset.value = 1 - active


class _End:
    def __init__(self, dut: Any, name: str) -> None:
        self._name = name
        self._edge = RisingEdge(clock_of(dut))
        self._valid = getattr(dut, f"{name}_valid")
        self._payload = getattr(dut, f"{name}_payload")
        # An always-ready stream has no such port.
        self._ready: Any = getattr(dut, f"{name}_ready", None)

    def _is_ready(self) -> bool:
        return self._ready is None or bool(self._ready.value)


class Source(_End):
    """Drives the stream `name`, pausing in the share `gaps` of cycles. Make it before `start`.

    The payload is random while it is not valid.
    """

    def __init__(self, dut: Any, name: str, *, gaps: float = 0.0) -> None:
        super().__init__(dut, name)
        self.gaps = gaps
        self._waiting: deque[int] = deque()
        self._valid.value = 0
        cocotb.start_soon(self._drive())

    def send(self, payloads: Iterable[int]) -> None:
        """Queue payloads, without waiting."""
        self._waiting.extend(map(int, payloads))

    async def drained(self) -> None:
        while self._waiting:
            await self._edge

    async def _drive(self) -> None:
        offering = False
        while True:
            await self._edge
            if offering:
                if not self._is_ready():
                    continue
                self._waiting.popleft()
            offering = bool(self._waiting) and random.random() >= self.gaps
            self._valid.value = offering
            noise = random.getrandbits(len(self._payload))
            self._payload.value = self._waiting[0] if offering else noise


class Sink(_End):
    """Collects the stream `name` in `received`, refusing in the share `stalls` of cycles.

    It fails the test if a payload changes or is withdrawn while refused. Make it before `start`.
    """

    def __init__(self, dut: Any, name: str, *, stalls: float = 0.0) -> None:
        super().__init__(dut, name)
        self.stalls = stalls
        self.received: list[int] = []
        self._reset = dut.rst
        if self._ready is not None:
            self._ready.value = 0
        cocotb.start_soon(self._collect())

    async def take(self, count: int) -> list[int]:
        """Wait for `count` payloads, and remove them from `received`."""
        while len(self.received) < count:
            await self._edge
        taken, self.received = self.received[:count], self.received[count:]
        return taken

    async def _collect(self) -> None:
        refused = None
        while True:
            await self._edge
            if self._reset.value:
                refused = None
                continue
            offer = int(self._payload.value) if self._valid.value else None
            if refused not in (None, offer):
                raise AssertionError(f"{self._name} changed before it was accepted")
            refused = None if self._is_ready() else offer
            if offer is not None and refused is None:
                self.received.append(offer)
            if self._ready is not None:
                self._ready.value = random.random() >= self.stalls
