"""The ring of encoded weights behind both the WT-Buffer and the Q-Table."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import Architecture, index_bits
from abmspconv.spec.program import WINDOW
from abmspconv.spec.weights import ENTRY_BITS, HEADER
from abmspconv_hw.parts.block_ram import block_ram
from abmspconv_hw.parts.pipeline import delay
from abmspconv_hw.parts.queue import CreditedQueue

POINTER_BITS = 20
"""Entry counts wrap at this width, which is over twice any distance between two of them."""

REPLAY = data.StructLayout(
    {
        "count": HEADER.fields["total"],
        "passes": WINDOW.fields["vectors"],
        "span": HEADER.fields["position_span"],
    }
)
"""Give the next `count` entries `passes` times, then move on by `span`."""


def fill_port(arch: Architecture) -> wiring.Signature:
    """A loader's view. The ring no longer needs the entries before `tail`."""
    return wiring.Signature(
        {
            "row": Out(stream.Signature(ENTRY_BITS * arch.row_entries, always_ready=True)),
            "tail": In(POINTER_BITS),
        }
    )


def precedes(a: Value, b: Value) -> Value:
    """Whether one wrapping pointer is before another."""
    return (a - b)[POINTER_BITS - 1]


class ReplayRing(wiring.Component):
    """Takes rows of entries, and gives lists of them as often as asked.

    An entry a cycle, latency 5 from a command, and one idle cycle between commands. It waits for
    entries that have not arrived. A list given once may be longer than the ring.
    """

    fill: Any
    command: Any
    entries: Any

    def __init__(self, arch: Architecture, depth: int) -> None:
        self._row_entries = arch.row_entries
        self._depth = depth
        super().__init__(
            {
                "fill": In(fill_port(arch)),
                "command": In(stream.Signature(REPLAY)),
                "entries": Out(stream.Signature(ENTRY_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.rows = rows = block_ram(
            len(self.fill.row.payload), self._depth // self._row_entries
        )
        m.submodules.output = output = CreditedQueue(ENTRY_BITS, 8)
        wiring.connect(m, output.o, wiring.flipped(self.entries))
        column_bits = index_bits(self._row_entries)

        written = Signal(POINTER_BITS)
        write = rows.write_port()
        m.d.comb += [
            write.addr.eq(written[column_bits:]),
            write.data.eq(self.fill.row.payload),
            write.en.eq(self.fill.row.valid),
        ]
        with m.If(self.fill.row.valid):
            m.d.sync += written.eq(written + self._row_entries)

        cursor = Signal(POINTER_BITS)
        issue = Signal()
        issued = delay(m, issue, "issued", reset=True)
        read = rows.read_port()
        column = delay(m, cursor[:column_bits], "column")
        m.d.comb += [
            read.addr.eq(cursor[column_bits:]),
            output.reserve.eq(issue),
            output.i.payload.eq(delay(m, read.data.word_select(column, ENTRY_BITS), "entry")),
            output.i.valid.eq(delay(m, issued, "arrived", reset=True)),
        ]

        # These lag the cursor by a cycle, so after an issue it takes two entries to be sure of one.
        one = delay(m, precedes(cursor, written), "one_present")
        two = delay(m, precedes(cursor, delay(m, written - 1, "newest")), "two_present")
        self._walk(m, cursor, issue, output.room & Mux(issued, two, one))
        return m

    def _walk(self, m: Module, cursor: Signal, issue: Signal, can_issue: Value) -> None:
        command: Any = self.command.payload
        head = Signal(POINTER_BITS)
        following = Signal(POINTER_BITS, reset_less=True)
        count = Signal.like(command.count, reset_less=True)
        left = Signal.like(command.count, reset_less=True)
        passes = Signal.like(command.passes, reset_less=True)
        single = Signal()
        ends_pass = Signal()
        last_pass = Signal()
        m.d.sync += self.fill.tail.eq(Mux(last_pass, cursor, head))

        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.command.ready.eq(1)
                m.d.sync += [
                    following.eq(head + command.span),
                    count.eq(command.count),
                    left.eq(command.count),
                    passes.eq(command.passes),
                    single.eq(command.count == 1),
                    ends_pass.eq(command.count == 1),
                    last_pass.eq(command.passes == 1),
                ]
                with m.If(self.command.valid & (command.count == 0)):
                    m.next = "skip"
                with m.Elif(self.command.valid):
                    m.next = "give"
            with m.State("skip"):
                m.d.sync += [head.eq(following), cursor.eq(following)]
                m.next = "idle"
            with m.State("give"):
                m.d.comb += issue.eq(can_issue)
                with m.If(can_issue & ~ends_pass):
                    m.d.sync += [cursor.eq(cursor + 1), left.eq(left - 1), ends_pass.eq(left == 2)]
                with m.Elif(can_issue & ~last_pass):
                    m.d.sync += [
                        cursor.eq(head),
                        left.eq(count),
                        ends_pass.eq(single),
                        passes.eq(passes - 1),
                        last_pass.eq(passes == 2),
                    ]
                with m.Elif(can_issue):
                    m.d.sync += [head.eq(following), cursor.eq(following)]
                    m.next = "idle"
