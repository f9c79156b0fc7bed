"""The Q-Table: each filter's header, and its runs of weights that share a magnitude."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import Architecture
from abmspconv.spec.weights import ENTRY_BITS, HEADER, HEADER_ENTRIES, RUN
from abmspconv_hw.buffers.replay_ring import REPLAY, ReplayRing, fill_port
from abmspconv_hw.parts.records import RecordReader, copy_fields, layout
from abmspconv_hw.payloads import ASSIGNMENT, RESULT, RUN_ORDER


class QTable(wiring.Component):
    """Turns a task into its runs for each vector, and announces the results that they make.

    A run a cycle, after about 22 cycles to read the header. The first run of a result waits
    until `results` is ready, which is how a full sum/round holds the engine back.
    """

    fill: Any
    tasks: Any
    replays: Any
    runs: Any
    results: Any
    busy: Signal
    blocked: Signal

    def __init__(self, arch: Architecture) -> None:
        self._ring = ReplayRing(arch, arch.dq)
        self._header = RecordReader(HEADER, ENTRY_BITS)
        super().__init__(
            {
                "fill": In(fill_port(arch)),
                "tasks": In(stream.Signature(ASSIGNMENT)),
                "replays": Out(stream.Signature(REPLAY)),
                "runs": Out(stream.Signature(RUN_ORDER)),
                "results": Out(stream.Signature(RESULT)),
                "busy": Out(1),
                "blocked": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.ring = ring = self._ring
        m.submodules.header = reader = self._header
        wiring.connect(m, wiring.flipped(self.fill), ring.fill)
        header = reader.record.payload
        task: Any = Signal(ASSIGNMENT, reset_less=True)
        positions, own = self.replays.payload, ring.command.payload
        m.d.comb += [
            reader.words.payload.eq(ring.entries.payload),
            positions.count.eq(header.total),
            positions.passes.eq(task.vectors),
            positions.span.eq(header.position_span),
        ]

        with m.FSM() as fsm:
            with m.State("idle"):
                m.d.comb += [
                    own.count.eq(HEADER_ENTRIES),
                    own.passes.eq(1),
                    own.span.eq(HEADER_ENTRIES),
                    ring.command.valid.eq(self.tasks.valid),
                    self.tasks.ready.eq(ring.command.ready),
                ]
                m.d.sync += task.eq(self.tasks.payload)
                with m.If(self.tasks.valid & ring.command.ready):
                    m.next = "header"
            with m.State("header"):
                m.d.comb += [
                    reader.words.valid.eq(ring.entries.valid),
                    ring.entries.ready.eq(1),
                    own.count.eq(header.runs),
                    own.passes.eq(task.vectors),
                    own.span.eq(header.run_span),
                    self.replays.valid.eq(reader.record.valid),
                ]
                # The ring has given the whole header by now, so it is idle and takes the command.
                with m.If(reader.record.valid & self.replays.ready):
                    m.d.comb += [ring.command.valid.eq(1), reader.record.ready.eq(1)]
                    m.next = "runs"
                    with m.If(header.runs == 0):
                        m.next = "idle"
            with m.State("runs"):
                finished = Signal()
                with m.If(finished):
                    m.next = "idle"
        m.d.comb += self.busy.eq(~fsm.ongoing("idle"))
        self._give_runs(m, task, header, fsm.ongoing("runs"), finished)
        return m

    def _give_runs(self, m: Module, task: Any, header: Any, active: Any, finished: Signal) -> None:
        entries, order, result = self._ring.entries, self.runs.payload, self.results.payload
        runs_left = Signal.like(header.runs, reset_less=True)
        vectors_left = Signal.like(task.vectors, reset_less=True)
        word = Signal.like(task.word, reset_less=True)
        offset = Signal.like(header.offset, reset_less=True)
        first_run = Signal()
        last_run = Signal()
        last_vector = Signal()
        odd = Signal()

        advance = Signal()
        m.d.comb += [
            *copy_fields(order, task),
            *copy_fields(order, layout(RUN)(entries.payload)),
            order.word.eq(word),
            order.ends_result.eq(last_run),
            *copy_fields(result, header),
            result.context.eq(task.context),
            result.offset.eq(offset),
            result.opens.eq(~odd),
            result.closes.eq(odd | ~task.pool),
            self.blocked.eq(active & first_run & ~self.results.ready),
            self.runs.valid.eq(active & entries.valid & ~self.blocked),
            advance.eq(self.runs.valid & self.runs.ready),
            self.results.valid.eq(advance & first_run),
            finished.eq(advance & last_run & last_vector),
        ]
        with m.If(advance):
            m.d.comb += entries.ready.eq(1)

        with m.If(~active | advance & last_run):
            m.d.sync += [runs_left.eq(header.runs), first_run.eq(1), last_run.eq(header.runs == 1)]
        with m.Elif(advance):
            m.d.sync += [runs_left.eq(runs_left - 1), first_run.eq(0), last_run.eq(runs_left == 2)]

        with m.If(~active):
            m.d.sync += [
                vectors_left.eq(task.vectors),
                last_vector.eq(task.vectors == 1),
                word.eq(task.word),
                offset.eq(header.offset),
                odd.eq(0),
            ]
        with m.Elif(advance & last_run):
            m.d.sync += [
                vectors_left.eq(vectors_left - 1),
                last_vector.eq(vectors_left == 2),
                word.eq(word + task.word_step),
                odd.eq(task.pool & ~odd),
            ]
            with m.If(odd | ~task.pool):
                m.d.sync += offset.eq(offset + task.row_pitch)
