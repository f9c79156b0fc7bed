import cocotb
import numpy as np
from cocotb.triggers import RisingEdge

from abmspconv.spec.architecture import PRESETS
from abmspconv_hw.compute.round_robin_multiplier import (
    PRODUCT_LATENCY,
    RoundRobinMultiplier,
    multiplier_control,
    result_address,
)
from abmspconv_hw.payloads import RESULT_SLOTS
from abmspconv_sim.bench.runner import run_bench
from abmspconv_sim.bench.streams import start
from block_bench import drive, generator, pack, ports

ARCH = PRESETS["small"]
CONTROL = multiplier_control(ARCH)


@cocotb.test()
async def adds_each_lanes_products_into_its_slot(dut):
    rng = generator()
    await start(dut, control=pack(CONTROL, add={"enable": 1, "clear": 1}))
    sums = rng.integers(-(1 << 15), 1 << 15, (RESULT_SLOTS, 6, ARCH.ng))
    values = rng.integers(0, 256, sums.shape[:2])
    sums //= values.sum(axis=1)[:, None, None] // 255 + 1  # the compiler keeps totals in SUM_BITS
    steps = [(0, 0, 0, 0)] * PRODUCT_LATENCY
    steps += [(1, *index) for index in np.ndindex(sums.shape)] + steps
    for adding, multiplying, picking in zip(steps, steps[1:], steps[2:], strict=False):
        enable, slot, run, turn = adding
        last = enable and run == sums.shape[1] - 1
        add = {"enable": enable, "clear": last, "write": last}
        add["address"] = {"slot": slot, "turn": turn}
        val = int(values[multiplying[1:3]])
        dut.control.value = pack(CONTROL, turn=picking[3], val=val, add=add)
        drive(ports(dut, "sums", ARCH.ng), sums[picking[1:3]])
        await RisingEdge(dut.clk)

    dut.control.value = 0
    for (slot, turn), expected in np.ndenumerate(np.einsum("srl,sr->sl", sums, values)):
        dut.read.value = pack(result_address(ARCH), slot=slot, turn=turn)
        await RisingEdge(dut.clk)
        assert dut.result.value.to_signed() == expected


def test_round_robin_multiplier():
    run_bench(RoundRobinMultiplier(ARCH), __file__)
