"""A run of 1 to MAX_RUN positions cannot overflow a 16-bit accumulator, whatever its features."""

from abmspconv.spec.weights import MAX_RUN
from abmspconv_hw.buffers.ft_buffer import READ_LATENCY
from abmspconv_hw.compute.engine import Engine
from abmspconv_hw.payloads import RUN_ORDER
from formal.designs import LEAST
from formal.prover import INDUCTION, Proof, implies, moves


def test_a_legal_run_cannot_overflow_its_accumulator(tmp_path):
    engine = Engine(LEAST)
    p, generator = Proof(engine=engine), "engine.address_generator"
    runs, issue, has_run, sums = (
        getattr(p.part(generator), name) for name in ("runs", "issue", "has_run", "sums")
    )
    left = RUN_ORDER(p.signal(f"{generator}.run")).num
    accumulator, operand, total = (
        p.signal(f"engine.datapath.group_0.{name}")
        for name in ("accumulator_0", "operand_0_1", "total_0")
    )
    issued = p.count(MAX_RUN, issue, clear=moves(sums))
    added = p.past(issued, READ_LATENCY + 2)
    p.assume(
        starts_with_a_reset=p.past(p.reset) | p.since(1),
        runs_are_legal=implies(runs.valid, (runs.payload.num >= 1) & (runs.payload.num <= MAX_RUN)),
    )
    p.check(
        the_sum_is_exact=total == accumulator + operand,
        each_position_adds_a_byte=(accumulator >= -128 * added) & (accumulator <= 127 * added),
        the_run_is_counted=implies(has_run, (left >= 1) & (issued + left <= MAX_RUN)),
        its_end_is_known=implies(has_run, p.signal(f"{generator}.ends_run") == (left == 1)),
        nothing_is_added_between_runs=implies(~has_run, issued == 0),
    )
    p.cover(accumulates=accumulator < -128)
    weights = [f"engine.{name}" for name in ("q_table", "wt_buffer", "runs")]
    p.prove(tmp_path, INDUCTION, depth=16, whatever=weights)
