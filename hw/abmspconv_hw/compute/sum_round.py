"""Sum/round: completes each sum at full precision, and rounds it once."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from abmspconv.spec.architecture import CONTEXTS, OUTPUT_DEPTH, Architecture
from abmspconv.spec.rounding import TOTAL_BITS
from abmspconv_hw.compute import rounder
from abmspconv_hw.compute.collector import Collector, collector_latency
from abmspconv_hw.compute.engine import drain_port
from abmspconv_hw.parts.block_ram import block_ram
from abmspconv_hw.parts.pipeline import delay
from abmspconv_hw.parts.queue import CreditedQueue
from abmspconv_hw.payloads import WINDOW_STATE, output_beat

_PARTIAL_READ_LATENCY = 2
_MERGE_LATENCY = 2


class SumRound(wiring.Component):
    """Merges results with the partial sums of earlier chunks, or pools them, then rounds them.

    Nout sums a cycle, latency about 16. While `outputs` is refused, it queues OUTPUT_DEPTH beats
    and then leaves results in the engines. `merged` gives the context of each result that is
    finished but kept for a later chunk.
    """

    engines: Any
    windows: Any
    outputs: Any
    merged: Any

    def __init__(self, arch: Architecture) -> None:
        self._arch = arch
        super().__init__(
            {
                "engines": In(drain_port(arch)).array(arch.engines),
                "windows": In(WINDOW_STATE).array(CONTEXTS),
                "outputs": Out(stream.Signature(output_beat(arch))),
                "merged": Out(stream.Signature(1, always_ready=True)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        arch = self._arch
        m.submodules.collector = collector = Collector(arch)
        m.submodules.rounder = rounding = rounder.Rounder(arch.nout)
        m.submodules.outputs = outputs = CreditedQueue(output_beat(arch), OUTPUT_DEPTH)
        for outer, inner in zip(self.engines, collector.engines, strict=True):
            wiring.connect(m, wiring.flipped(outer), inner)
        wiring.connect(m, outputs.o, wiring.flipped(self.outputs))
        m.d.comb += [
            *(a.eq(b) for a, b in zip(collector.windows, self.windows, strict=True)),
            collector.room.eq(outputs.room),
            outputs.reserve.eq(collector.reserve),
        ]

        beats = collector.beats
        to_read = collector_latency(arch) - _PARTIAL_READ_LATENCY
        to_total = _PARTIAL_READ_LATENCY + _MERGE_LATENCY
        reading = delay(m, beats.payload, "reading", to_read)
        merging = delay(m, reading, "merging", _PARTIAL_READ_LATENCY)
        beat = delay(m, merging, "beat", _MERGE_LATENCY)
        valid = delay(m, beats.valid, "valid", to_read + to_total, reset=True)

        row = data.ArrayLayout(signed(TOTAL_BITS), arch.nout)
        m.submodules.partial_sums = partial_sums = block_ram(row, arch.dp)
        read, write = partial_sums.read_port(), partial_sums.write_port()
        totals = [
            _merge(m, merging, delay(m, read.data[lane], f"partial_{lane}"), fresh, lane)
            for lane, fresh in enumerate(collector.sums)
        ]
        output = outputs.i.payload
        m.d.comb += [
            read.addr.eq(reading.row),
            write.addr.eq(beat.row),
            write.data.eq(Cat(*totals)),
            write.en.eq(valid & ~beat.emit),
            self.merged.valid.eq(write.en & beat.closes & beat.tag.last),
            self.merged.payload.eq(beat.tag.context),
            rounding.scaling.eq(beat.scaling),
            *(a.eq(b) for a, b in zip(rounding.sums, totals, strict=True)),
            outputs.i.valid.eq(delay(m, valid & beat.emit, "rounded", rounder.LATENCY, reset=True)),
            output.features.eq(Cat(*rounding.features)),
            output.index.eq(delay(m, beat.index, "index", rounder.LATENCY)),
            output.tag.eq(delay(m, beat.tag, "tag", rounder.LATENCY)),
        ]
        return m


def _merge(m: Module, beat: Any, partial: Signal, fresh: Signal, lane: int) -> Signal:
    adds = (beat.merge & ~beat.maximum).replicate(TOTAL_BITS)
    added = delay(m, ((partial & adds) + fresh)[:TOTAL_BITS], f"added_{lane}")
    # A maximum is of single features or of unchunked sums, so it is no wider than a fresh sum.
    earlier = partial[: len(fresh)].as_signed()
    keeps = delay(m, beat.merge & beat.maximum & (earlier > fresh), f"keeps_{lane}")
    total = Mux(keeps, delay(m, earlier, f"earlier_{lane}"), added.as_signed())
    return delay(m, total, f"total_{lane}")
