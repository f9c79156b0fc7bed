"""The task scheduler: walks the task program, and starts each task on a unit that has room."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import Architecture
from abmspconv.spec.program import ADDRESS_BITS, TASK, WINDOW, WORD_BITS, Opcode
from abmspconv_hw.compute.convolution_unit import TASK_ORDER
from abmspconv_hw.parts.records import RecordReader, copy_fields, layout
from abmspconv_hw.parts.round_robin import RoundRobin
from abmspconv_hw.transfer.pattern_table import PATTERN


class TaskScheduler(wiring.Component):
    """Opens each window, loads its store pattern, then hands out a task every three cycles.

    It waits while both contexts are open, or no unit is ready. Units never wait for each other:
    the next window's tasks follow at once. A mark, and the end, wait until no window is open.
    """

    words: Any
    opening: Any
    free_context: Signal
    empty: Signal
    pattern: Any
    pattern_words: Any
    tasks: Any
    mark: Any
    done: Signal
    bad_descriptor: Signal

    def __init__(self, arch: Architecture) -> None:
        self._row_beats = arch.row_beats
        super().__init__(
            {
                "words": In(stream.Signature(WORD_BITS)),
                "opening": Out(stream.Signature(layout(WINDOW))),
                "free_context": In(1),
                "empty": In(1),
                "pattern": Out(stream.Signature(PATTERN)),
                "pattern_words": Out(stream.Signature(WORD_BITS)),
                "tasks": Out(stream.Signature(TASK_ORDER)).array(arch.ncu),
                "mark": Out(stream.Signature(ADDRESS_BITS)),
                "done": Out(1),
                "bad_descriptor": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.descriptor = reader = RecordReader(WINDOW, WORD_BITS)
        m.submodules.arbiter = arbiter = RoundRobin(len(self.tasks))
        descriptor, grant = reader.record.payload, arbiter.grant
        order: Any = Signal(TASK_ORDER, reset_less=True)
        left = Signal.like(descriptor.tasks, reset_less=True)
        task = layout(TASK)(self.words.payload)
        m.d.comb += [
            reader.words.payload.eq(self.words.payload),
            reader.words.valid.eq(self.words.valid),
            self.pattern_words.payload.eq(self.words.payload),
            self.pattern_words.valid.eq(self.words.valid),
            self.words.ready.eq(reader.words.ready | self.pattern_words.ready),
            self.opening.payload.eq(descriptor),
            *copy_fields(self.pattern.payload, descriptor),
            self.pattern.payload.bank.eq(order.assignment.context),
            self.mark.payload.eq(descriptor.address),
            arbiter.requests.eq(Cat(unit.ready for unit in self.tasks)),
        ]
        for unit in self.tasks:
            m.d.comb += [unit.payload.eq(order), *copy_fields(unit.payload.assignment, descriptor)]

        with m.FSM():
            with m.State("decode"):
                with m.If(reader.record.valid):
                    m.next = "bad"
                    for opcode in (Opcode.WINDOW, Opcode.MARK, Opcode.END):
                        with m.If(descriptor.opcode == opcode):
                            m.next = opcode.name
            with m.State("WINDOW"):
                m.d.comb += self.opening.valid.eq(1)
                m.d.sync += [
                    order.assignment.context.eq(self.free_context),
                    order.runs.address.eq(descriptor.weights),
                    left.eq(descriptor.tasks),
                ]
                with m.If(self.opening.ready):
                    m.next = "pattern"
            with m.State("pattern"):
                m.d.comb += self.pattern.valid.eq(1)
                with m.If(self.pattern.ready):
                    m.next = "task"
            with m.State("task"):
                m.d.comb += self.words.ready.eq(1)
                m.d.sync += [
                    order.runs.count.eq(task.run_rows),
                    order.positions.count.eq(task.position_rows),
                    order.positions.address.eq(
                        order.runs.address + task.run_rows * self._row_beats
                    ),
                ]
                with m.If(self.words.valid):
                    m.next = "assign"
            with m.State("assign"):
                m.d.comb += grant.ready.eq(1)
                for index, unit in enumerate(self.tasks):
                    m.d.comb += unit.valid.eq(grant.valid & (grant.payload == index))
                with m.If(grant.valid):
                    m.next = "next"
            with m.State("next"):
                rows = order.positions
                m.d.sync += [
                    order.runs.address.eq(rows.address + rows.count * self._row_beats),
                    left.eq(left - 1),
                ]
                m.next = "task"
                with m.If(left == 1):
                    m.next = "release"
            self._finish(m, reader)
        return m

    def _finish(self, m: Module, reader: RecordReader) -> None:
        with m.State("MARK"):
            m.d.sync += self.mark.valid.eq(self.empty)
            with m.If(self.mark.valid & self.mark.ready):
                m.d.sync += self.mark.valid.eq(0)
                m.next = "release"
        with m.State("release"):
            m.d.comb += reader.record.ready.eq(1)
            m.next = "decode"
        with m.State("END"):
            m.d.sync += self.done.eq(self.empty)
        with m.State("bad"):
            m.d.sync += self.bad_descriptor.eq(1)
