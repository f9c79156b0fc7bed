"""A loader never overwrites an entry that its ring will still read, and never overfills it."""

from amaranth import Mux
from amaranth.lib import wiring

from abmspconv_hw.buffers import replay_ring
from abmspconv_hw.control import weight_loader
from formal.designs import LEAST, answer_reads, ram_ports
from formal.prover import INDUCTION, Proof, implies

# A short ring with short pointers wraps as the real one does, and spares the solver wide sums.
DEPTH, POINTER_BITS, NEAR = 8, 6, 12


def gap(a, b):
    return (a - b)[:POINTER_BITS].as_signed()


def between(low, value, high):
    return (value >= low) & (value <= high)


def test_a_ring_of_weights_is_read_only_where_it_is_filled(tmp_path, monkeypatch):
    for module in (replay_ring, weight_loader):
        monkeypatch.setattr(module, "POINTER_BITS", POINTER_BITS)
    loader, ring = weight_loader.WeightLoader(LEAST, DEPTH), replay_ring.ReplayRing(LEAST, DEPTH)
    p = Proof(loader=loader, ring=ring, reset_cycles=4)
    wiring.connect(p.m, loader.fills[0], ring.fill)
    owed = answer_reads(p, loader.read, DEPTH + NEAR)
    names = "written cursor head following count left issue single ends_pass last_pass"
    written, cursor, head, following, count, left, issue, single, ends_pass, last_pass = (
        p.signal(f"ring.{name}") for name in names.split()
    )
    command, request = ring.command.payload, loader.read.request
    is_near = gap(head, written) + command.span <= NEAR
    is_legal = (command.count <= command.span) & (command.span <= NEAR) & is_near
    p.assume(lists_are_legal=implies(ring.command.valid & ring.command.ready, is_legal))

    write, read = ram_ports(p, "ring.rows")
    p.check(
        has_arrived_and_is_still_there=implies(issue, between(1, gap(written, cursor), DEPTH)),
        is_not_being_written=implies(issue & write.en, write.addr != read.addr),
        has_room_for_the_entry=implies(issue, p.part("ring.output").room),
    )
    p.cover(
        reads_beside_a_write=issue & write.en,
        replays=issue & p.past(issue) & (cursor < p.past(cursor)),
        fills=gap(written, cursor) == DEPTH,
    )

    giving, keep_from = p.in_state("ring", "give"), p.signal("loader.keep_from")
    oldest, span = Mux(last_pass, cursor, head), gap(following, head)
    asked, rows = keep_from + LEAST.resident_entries(DEPTH), p.signal("loader.rows")
    p.check(
        beats_are_counted=(gap(asked, written) == owed) & (owed <= DEPTH + NEAR),
        asks_only_for_what_fits=between(-NEAR, gap(asked, oldest), DEPTH),
        the_ring_is_near=between(-NEAR, gap(written, oldest), DEPTH),
        requests_wait_for_room=implies(request.valid, gap(oldest, keep_from) >= 0),
        requests_are_short=implies(
            p.in_state("loader", "wait", "ask"), between(1, rows, LEAST.refill_rows(DEPTH))
        ),
        requests_are_for_those_rows=implies(
            request.valid, request.payload.beats_less_one == rows - 1
        ),
        the_ring_has_a_state=p.in_state("ring", "idle", "skip", "give"),
        the_cursor_rests_at_the_head=implies(~giving, cursor == head),
        the_next_list_is_near=implies(
            ~ring.command.ready, between(0, span, NEAR) & (gap(following, written) <= NEAR)
        ),
        the_cursor_is_in_the_list=implies(
            giving, between(1, left, count) & (count <= span) & (gap(cursor, head) == count - left)
        ),
        the_end_is_known=implies(giving, (ends_pass == (left == 1)) & (single == (count == 1))),
    )
    p.prove(tmp_path, INDUCTION, depth=4)
