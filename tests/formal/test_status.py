"""What the status and the counters say is true."""

from amaranth import Cat

from abmspconv.spec.registers import COUNTERS, Fault
from abmspconv_hw.bus.counters import Counters
from abmspconv_hw.bus.run_control import RunControl
from formal.designs import LEAST
from formal.prover import INDUCTION, Proof, implies


def test_a_run_keeps_its_first_fault_and_ends_with_the_bus_drained(tmp_path):
    run = RunControl(patience_cycles=4)
    p, status = Proof(run=run, reset_cycles=4), run.status
    pending, earlier = run.reads.pending | run.writes.pending, p.past(status.error, reset=True)
    p.assume(
        only_a_run_issues=implies(pending, p.past(pending | run.enable, reset=True)),
        # The accelerator has no timer, so once it has been still for that long it stays still.
        nothing_wakes_by_itself=implies(
            p.signal("run.quiet_cycles")[-1] & pending, p.past(pending)
        ),
    )
    ends = p.past(status.busy, reset=True) & ~status.busy
    p.check(
        the_first_fault_stays=implies(
            (earlier != Fault.NONE) & ~run.started, status.error == earlier
        ),
        nothing_is_left_unsaid=implies(ends & pending, status.bus_reset),
        only_a_run_works=implies(run.enable, status.busy) & (run.reset == ~run.enable),
    )
    p.cover(
        ends_well=ends & (status.error == Fault.NONE),
        gives_up=ends & status.bus_reset & (status.error == Fault.MEMORY_TIMEOUT),
    )
    p.prove(tmp_path)


def test_a_counters_two_words_are_from_one_moment(tmp_path):
    counters = Counters(LEAST)
    p, scan = Proof(counters=counters, reset_cycles=4), counters.scan
    running = p.past(~p.reset & ~counters.rewind, 2, reset=True)
    for index, name in enumerate(COUNTERS):
        is_whole = Cat(p.past(scan.word), scan.word) == p.past(p.signal(f"counters.{name}"), 2)
        p.check(**{f"{name}_is_whole": implies(running & (scan.index == 2 * index + 1), is_whole)})
    p.cover(shows_a_count=running & (scan.word == 3))
    p.prove(tmp_path, INDUCTION)
