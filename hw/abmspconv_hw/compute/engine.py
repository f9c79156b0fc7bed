"""An engine: one of the Nknl filters that a convolution unit applies at once."""

from typing import Any

from amaranth import Module, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import (
    CONTEXTS,
    RESULT_SLOTS,
    RUN_DEPTH,
    SUM_BITS,
    TASK_DEPTH,
    Architecture,
)
from abmspconv.spec.registers import ACTIVITIES
from abmspconv_hw.buffers import ft_buffer
from abmspconv_hw.buffers.q_table import QTable
from abmspconv_hw.buffers.replay_ring import fill_port
from abmspconv_hw.buffers.wt_buffer import WtBuffer
from abmspconv_hw.compute.address_generator import AddressGenerator
from abmspconv_hw.compute.datapath import RELAY_LATENCY, Datapath
from abmspconv_hw.compute.sum_flow import SumFlow
from abmspconv_hw.parts.pipeline import delay
from abmspconv_hw.parts.queue import Queue
from abmspconv_hw.payloads import ASSIGNMENT, RESULT, RUN_ORDER

DRAIN_LATENCY = 1 + RELAY_LATENCY
ACTIVITY = data.StructLayout(dict.fromkeys(ACTIVITIES, 1))


def drain_port(arch: Architecture) -> wiring.Signature:
    """An engine's view of sum/round.

    `sums` are the oldest unreleased result's, for the `turn` given DRAIN_LATENCY before.
    `release` may go with the last turn.
    """
    return wiring.Signature(
        {
            "results": Out(stream.Signature(RESULT)),
            "turn": In(range(arch.ng)),
            "release": In(1),
            "sums": Out(signed(SUM_BITS)).array(arch.groups),
        }
    )


def engine_port(arch: Architecture) -> wiring.Signature:
    """All that an engine shares with the blocks outside its convolution unit."""
    return wiring.Signature(
        {
            "features": Out(ft_buffer.read_port(arch)),
            "features_ready": In(CONTEXTS),
            "drain": Out(drain_port(arch)),
            "activity": Out(ACTIVITY),
        }
    )


class Engine(wiring.Component):
    """Applies one filter to a window, at a feature vector a cycle.

    All decisions are made where a position is issued, from counts of what is downstream. The
    datapath follows a fixed number of cycles behind, so no stall signal crosses it.
    """

    tasks: Any
    runs: Any
    positions: Any
    port: Any

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {
                "tasks": In(stream.Signature(ASSIGNMENT)),
                "runs": In(fill_port(arch)),
                "positions": In(fill_port(arch)),
                "port": Out(engine_port(arch)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arch, features = self._arch, self.port.features
        m.submodules.tasks = tasks = Queue(ASSIGNMENT, TASK_DEPTH)
        m.submodules.q_table = q_table = QTable(arch)
        m.submodules.wt_buffer = wt_buffer = WtBuffer(arch)
        m.submodules.runs = runs = Queue(RUN_ORDER, RUN_DEPTH)
        m.submodules.address_generator = generator = AddressGenerator(arch)
        m.submodules.sum_flow = flow = SumFlow(arch)
        m.submodules.datapath = datapath = Datapath(arch)
        wiring.connect(m, wiring.flipped(self.tasks), tasks.i)
        wiring.connect(m, wiring.flipped(self.runs), q_table.fill)
        wiring.connect(m, wiring.flipped(self.positions), wt_buffer.fill)
        wiring.connect(m, tasks.o, q_table.tasks)
        wiring.connect(m, q_table.replays, wt_buffer.command)
        wiring.connect(m, q_table.runs, runs.i)
        wiring.connect(m, runs.o, generator.runs)
        wiring.connect(m, wt_buffer.positions, generator.positions)
        wiring.connect(m, generator.sums, flow.sums)

        # The operand meets its features; sums are ready to move a cycle after that.
        lag = ft_buffer.READ_LATENCY - RELAY_LATENCY
        control = datapath.control
        m.d.comb += [
            generator.features_ready.eq(delay(m, self.port.features_ready, "ready", reset=True)),
            generator.stolen.eq(features.stolen),
            features.address.eq(generator.address),
            *(a.eq(b) for a, b in zip(datapath.features, features.features, strict=True)),
            *(a.eq(b) for a, b in zip(self.port.drain.sums, datapath.results, strict=True)),
            control.accumulate.operand.eq(delay(m, generator.operand, "operand", lag)),
            control.accumulate.shift.eq(delay(m, flow.shift, "shift", lag + 1)),
            control.multiply.eq(delay(m, flow.multiply, "multiply", lag + 1)),
        ]
        self._offer_results(m, q_table, delay(m, flow.finished, "finished", lag), control.read)
        self._classify(m, q_table, generator)
        return m

    def _offer_results(self, m: Module, q_table: QTable, finished: Signal, read: Any) -> None:
        drain = self.port.drain
        m.submodules.results = results = Queue(RESULT, RESULT_SLOTS)
        free = Signal(range(RESULT_SLOTS + 1), init=RESULT_SLOTS)
        complete = Signal(range(RESULT_SLOTS + 1))
        slot = Signal(range(RESULT_SLOTS))
        m.d.comb += [
            results.i.payload.eq(q_table.results.payload),
            results.i.valid.eq(q_table.results.valid),
            q_table.results.ready.eq(free != 0),
            drain.results.payload.eq(results.o.payload),
            drain.results.valid.eq(complete != 0),
            results.o.ready.eq(drain.results.valid & drain.results.ready),
            read.turn.eq(delay(m, drain.turn, "read_turn")),
            read.slot.eq(delay(m, slot, "read_slot")),
        ]
        for count, up, down in (
            (free, drain.release, results.i.valid),
            (complete, finished, results.o.ready),
        ):
            with m.If(up & ~down):
                m.d.sync += count.eq(count + 1)
            with m.Elif(down & ~up):
                m.d.sync += count.eq(count - 1)
        with m.If(drain.release):
            m.d.sync += slot.eq(slot + 1)

    def _classify(self, m: Module, q_table: QTable, generator: AddressGenerator) -> None:
        activity = self.port.activity
        m.d.sync += activity.eq(0)
        with m.If(generator.issue):
            m.d.sync += activity.accumulating.eq(1)
        with m.Elif(generator.has_run & generator.lacks_features):
            m.d.sync += activity.stall_features.eq(1)
        with m.Elif(generator.sums.valid):
            m.d.sync += activity.stall_multiplier.eq(1)
        with m.Elif(~generator.has_run & q_table.blocked):
            m.d.sync += activity.stall_output.eq(1)
        with m.Elif(generator.has_run | q_table.busy):
            m.d.sync += activity.stall_weights.eq(1)
