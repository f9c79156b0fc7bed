"""A convolution unit (CU): Nknl engines that take their tasks and their weights together."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import Architecture
from abmspconv_hw.bus.ports import read_port
from abmspconv_hw.compute.engine import Engine, engine_port
from abmspconv_hw.control.weight_loader import ROWS, WeightLoader
from abmspconv_hw.payloads import ASSIGNMENT

TASK_ORDER = data.StructLayout({"assignment": ASSIGNMENT, "runs": ROWS, "positions": ROWS})


class ConvolutionUnit(wiring.Component):
    """Runs tasks at its own pace, whatever the other units do.

    It is ready for a task once it has asked for all the weights of the last one, and every engine
    has room to queue it. Weights so arrive while earlier tasks are still computing.
    """

    tasks: Any
    read_runs: Any
    read_positions: Any
    engines: Any

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {
                "tasks": In(stream.Signature(TASK_ORDER)),
                "read_runs": Out(read_port(arch)),
                "read_positions": Out(read_port(arch)),
                "engines": Out(engine_port(arch)).array(arch.nknl),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arch, task = self._arch, self.tasks.payload
        m.submodules.run_loader = runs = WeightLoader(arch, arch.dq)
        m.submodules.position_loader = positions = WeightLoader(arch, arch.dw)
        wiring.connect(m, runs.read, wiring.flipped(self.read_runs))
        wiring.connect(m, positions.read, wiring.flipped(self.read_positions))

        takers = [(runs.rows, task.runs), (positions.rows, task.positions)]
        for index, port in enumerate(self.engines):
            m.submodules[f"engine_{index}"] = engine = Engine(arch)
            wiring.connect(m, runs.fills[index], engine.runs)
            wiring.connect(m, positions.fills[index], engine.positions)
            wiring.connect(m, engine.port, wiring.flipped(port))
            takers.append((engine.tasks, task.assignment))

        # A taker stays ready until it takes something, so readiness may be a cycle old.
        taken = self.tasks.valid & self.tasks.ready
        m.d.sync += self.tasks.ready.eq(Cat(taker.ready for taker, _ in takers).all() & ~taken)
        for taker, payload in takers:
            m.d.comb += [taker.payload.eq(payload), taker.valid.eq(taken)]
        return m
