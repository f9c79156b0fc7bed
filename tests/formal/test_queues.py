"""FIFOs keep order, and those whose producers cannot wait never overflow."""

import pytest
from amaranth import Mux

from abmspconv.spec.architecture import FETCH_BEATS, RESULT_SLOTS
from abmspconv_hw.compute.engine import Engine
from abmspconv_hw.control.program_reader import ProgramReader
from abmspconv_hw.parts.queue import CreditedQueue, Queue, RegisteredQueue
from abmspconv_hw.transfer.fetch import Fetch
from abmspconv_hw.transfer.store import Store
from formal.designs import LEAST, answer_reads
from formal.prover import INDUCTION, Proof, implies, moves

DEPTH = 4


def check_queue(p, queue):
    level = p.in_order(
        "entries",
        DEPTH,
        enters=moves(queue.i),
        entering=queue.i.payload,
        leaves=moves(queue.o),
        leaving=queue.o.payload,
    )
    p.check(
        offers_hold=p.held(queue.o.valid, queue.o.ready, queue.o.payload),
        nothing_is_lost=p.ends_within(1, (level != 0) & ~queue.o.valid),
    )
    p.cover(fills=level == DEPTH)


@pytest.mark.parametrize("kind", [Queue, RegisteredQueue])
def test_a_queue_gives_back_what_it_took(kind, tmp_path):
    queue = kind(2, depth=DEPTH)
    p = Proof(queue=queue)
    check_queue(p, queue)
    p.prove(tmp_path)


def test_a_credited_queue_has_room_for_all_that_was_reserved(tmp_path):
    queue = CreditedQueue(2, DEPTH)
    p = Proof(queue=queue)
    travelling = p.count(DEPTH, queue.reserve, queue.i.valid)
    p.assume(
        reserves_room=implies(queue.reserve, queue.room),
        sends_what_it_reserved=implies(queue.i.valid, travelling != 0),
    )
    check_queue(p, queue)
    p.check(never_overflows=implies(queue.i.valid, p.part("queue.queue").i.ready))
    p.prove(tmp_path)


def test_a_program_reader_asks_only_for_what_fits(tmp_path):
    reader = ProgramReader(LEAST)
    p = Proof(reader=reader)
    beats, fifo = p.part("reader.beats"), p.part("reader.beats.fifo")
    owed, burst = answer_reads(p, reader.read, fifo.depth), fifo.depth // 4
    reserved, used, freed = (p.signal(f"reader.{n}") for n in ("reserved", "used", "freed_1"))
    p.check(
        never_overflows=implies(beats.i.valid, beats.i.ready),
        counts_every_beat=(reserved - freed) * burst == owed + fifo.level + used,
        keeps_to_four_requests=reserved + reader.read.request.valid <= 4,
    )
    p.cover(fills=~beats.i.ready)
    p.prove(tmp_path, INDUCTION)


def test_fetch_asks_only_for_what_fits(tmp_path):
    fetch = Fetch(LEAST)
    p = Proof(fetch=fetch)
    beats, request = p.part("fetch.beats"), fetch.read.request
    owed = answer_reads(p, fetch.read, FETCH_BEATS)
    asking = Mux(request.valid, request.payload.beats_less_one + 1, 0)
    counted = asking + owed + beats.level + p.signal("fetch.freed_1")
    p.check(
        never_overflows=implies(beats.w_en, beats.w_rdy),
        counts_every_beat=p.signal("fetch.reserved") == counted,
        is_not_overfull=p.signal("fetch.beats.inner_level") < FETCH_BEATS,
    )
    p.cover(takes_a_beat=beats.w_en)
    p.prove(tmp_path, INDUCTION)


def test_an_engine_announces_only_the_results_that_it_can_hold(tmp_path):
    engine = Engine(LEAST)
    p = Proof(engine=engine)
    drain, results = engine.port.drain, p.part("engine.results")
    draining = p.count(RESULT_SLOTS, moves(results.o), drain.release)
    p.assume(releases_what_it_took=implies(drain.release, draining != 0))
    counted = p.signal("engine.free") + p.part("engine.results.fifo").level + draining
    p.check(
        never_overflows=implies(results.i.valid, results.i.ready),
        counts_every_slot=counted == RESULT_SLOTS,
    )
    p.cover(announces=results.i.valid)
    p.prove(tmp_path, INDUCTION, depth=2, whatever=["engine.wt_buffer"])


def test_the_store_unit_never_has_more_walks_than_it_can_queue(tmp_path):
    store = Store(LEAST)
    p = Proof(store=store)
    outputs, assembler = store.outputs, p.part("store.assembler")
    begun = p.since(moves(outputs) & ~outputs.payload.tag.last, moves(outputs))
    last_move, last_burst = (moves(s) & s.payload.last for s in (assembler.moves, assembler.bursts))
    p.assume(
        vectors_start_at_zero=implies(outputs.valid, (outputs.payload.index != 0) == begun),
        moves_and_bursts_end_together=last_move == last_burst,
    )
    for name in ("move_walks", "burst_walks"):
        queue = p.part(f"store.{name}")
        p.check(**{f"{name}_never_overflow": implies(queue.i.valid, queue.i.ready)})
    p.cover(stores_a_vector=last_move)
    p.prove(tmp_path)
