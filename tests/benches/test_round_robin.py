import random

import cocotb
from cocotb.triggers import RisingEdge

from abmspconv_hw.parts.round_robin import RoundRobin
from abmspconv_sim.bench.runner import run_bench
from abmspconv_sim.bench.streams import start

COUNT = 5


@cocotb.test()
async def grants_only_requesters_and_passes_none_twice(dut):
    await start(dut, requests=0, grant_ready=0)
    passed = {}
    grants = 0
    for _ in range(1000):
        await RisingEdge(dut.clk)
        if dut.grant_valid.value and dut.grant_ready.value:
            del passed[int(dut.grant_payload.value)]
            passed = {index: times + 1 for index, times in passed.items()}
            assert max(passed.values(), default=0) <= COUNT
            grants += 1
        passed.setdefault(random.randrange(COUNT), 0)
        dut.requests.value = sum(1 << index for index in passed)
        dut.grant_ready.value = random.random() < 0.7
    assert grants > 300


def test_round_robin():
    run_bench(RoundRobin(COUNT), __file__)
