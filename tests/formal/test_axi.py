"""The AXI4 and AXI4-Lite rules, whatever the accelerator asks for and whenever a run is ended."""

import msgspec
import pytest
from amaranth import Cat
from amaranth.asserts import AnyConst

from abmspconv.spec.architecture import (
    OUTSTANDING_BURSTS,
    READ_BURST_BEATS,
    WRITE_BURST_BEATS,
    index_bits,
)
from abmspconv.spec.registers import LOG_BEATS
from abmspconv_hw.bus import axi, write_master
from abmspconv_hw.bus.addresser import Addresser
from abmspconv_hw.bus.read_master import ReadMaster
from abmspconv_hw.bus.register_file import RegisterFile
from abmspconv_hw.bus.write_master import WriteMaster
from formal.designs import LEAST
from formal.prover import INDUCTION, Proof, implies, moves

BUS_RESET_CYCLES = 4
SLVERR, DECERR = 2, 3


def taken(bus, channel):
    return getattr(bus, f"{channel}valid") & getattr(bus, f"{channel}ready")


def holds(p, bus, channel):
    """A channel's valid and payload stay the same until they are taken."""
    fields = {
        name.removeprefix(channel): getattr(bus, name)
        for name in bus.signature.members
        if name.startswith(channel)
    }
    return p.held(fields.pop("valid"), fields.pop("ready"), *fields.values())


def failed(p, valid, response):
    return p.past(valid & response.matches(SLVERR, DECERR), reset=True)


def check_requests(p, bus, channel, bus_bytes, most_beats):
    request = axi.select(bus, axi.ADDRESS_CHANNEL, channel)
    end = request.addr[:12] + (request.len + 1) * bus_bytes
    whole_beats = (request.size == index_bits(bus_bytes)) & (request.addr % bus_bytes == 0)
    p.check(
        requests_hold=holds(p, bus, channel),
        none_follows_a_reset=implies(p.past(p.reset), ~request.valid),
        beats_are_whole_and_consecutive=implies(request.valid, whole_beats & (request.burst == 1)),
        bursts_are_short=implies(request.valid, request.len < most_beats),
        none_crosses_4_kib=implies(request.valid, end <= 4096),
    )
    p.cover(a_burst_ends_a_page=request.valid & (request.len != 0) & (end == 4096))


@pytest.mark.parametrize("bus_bytes", [4, 64])
def test_the_read_master_keeps_the_rules(bus_bytes, tmp_path):
    master = ReadMaster(msgspec.structs.replace(LEAST, bus_bytes=bus_bytes), clients=2)
    p, bus = Proof(master=master, reset_cycles=BUS_RESET_CYCLES), master.bus
    outstanding = p.count(OUTSTANDING_BURSTS, taken(bus, "ar"), taken(bus, "r") & bus.rlast)
    p.assume(answers_only_requests=implies(bus.rvalid, outstanding != 0))
    check_requests(p, bus, "ar", bus_bytes, READ_BURST_BEATS)
    p.check(
        few_are_outstanding=outstanding <= OUTSTANDING_BURSTS,
        none_is_forgotten=implies(outstanding != 0, master.report.pending),
        every_beat_has_an_owner=implies(bus.rvalid, p.part("master.owners").o.valid),
        errors_are_reported=master.report.error == failed(p, bus.rvalid, bus.rresp),
    )
    p.cover(two_are_outstanding=(outstanding == 2) & bus.rvalid)
    p.prove(tmp_path)


def watch_writes(p, bus, most):
    """Memory answers a burst only after its address and its last beat, in either order."""
    addressed = p.count(most, taken(bus, "aw"), taken(bus, "b"))
    sent = p.count(most, taken(bus, "w") & bus.wlast, taken(bus, "b"))
    p.assume(answers_only_whole_bursts=implies(bus.bvalid, (addressed != 0) & (sent != 0)))
    p.cover(data_leads_its_address=sent > addressed, a_burst_is_answered=bus.bvalid)


@pytest.mark.parametrize("bus_bytes", [4, 64])
def test_the_write_master_keeps_the_address_rules(bus_bytes, tmp_path):
    master = WriteMaster(msgspec.structs.replace(LEAST, bus_bytes=bus_bytes))
    p = Proof(master=master, reset_cycles=BUS_RESET_CYCLES)
    addressed = p.count(OUTSTANDING_BURSTS, taken(master.bus, "aw"), master.bus.bvalid)
    p.assume(answers_only_requests=implies(master.bus.bvalid, addressed != 0))
    check_requests(p, master.bus, "aw", bus_bytes, WRITE_BURST_BEATS)
    p.check(
        few_are_outstanding=addressed <= OUTSTANDING_BURSTS,
        none_is_forgotten=implies(addressed != 0, master.report.pending),
        errors_are_reported=master.report.error == failed(p, master.bus.bvalid, master.bus.bresp),
    )
    p.prove(tmp_path)


def test_write_data_holds_and_matches_its_address(tmp_path, monkeypatch):
    # The invariant adds up every queued length, which is too much for the solver at full depth.
    monkeypatch.setattr(write_master, "WRITE_BURST_BEATS", 2)
    monkeypatch.setattr(write_master, "OUTSTANDING_BURSTS", 4)
    master = WriteMaster(LEAST)
    p, bus = Proof(master=master, reset_cycles=BUS_RESET_CYCLES), master.bus
    watch_writes(p, bus, 4)
    beat = p.count(2, taken(bus, "w"), clear=taken(bus, "w") & bus.wlast)
    waiting = p.in_order(
        "lengths",
        4,
        enters=bus.awvalid & ~p.past(bus.awvalid & ~bus.awready, reset=True),
        entering=bus.awlen[:2],
        leaves=taken(bus, "w") & bus.wlast,
        leaving=beat,
    )
    lengths = p.part("master.lengths")
    p.check(
        data_holds=holds(p, bus, "w"),
        data_is_ready=implies(bus.wvalid, p.part("master.beats").o.valid),
        data_never_waits_for_awready=p.ends_within(2, (waiting != 0) & ~bus.wvalid),
        lengths_never_overflow=implies(lengths.i.valid, lengths.i.ready),
    )
    p.prove(tmp_path)


def test_no_burst_leaves_the_region(tmp_path):
    addresser = Addresser(LEAST, max_beats=READ_BURST_BEATS, tag_bits=1)
    p = Proof(addresser=addresser, reset_cycles=BUS_RESET_CYCLES)
    region, channel = addresser.region, addresser.channel
    base, size = AnyConst(len(region.base)), AnyConst(len(region.size))
    p.m.d.comb += region.eq(Cat(base, size))
    p.assume(the_region_does_not_wrap=base + size <= 1 << len(base))

    def own(name):
        return p.signal(f"addresser.{name}")

    def inside(first, beats_less_one):
        return (first >= base) & (first + beats_less_one < base + size)

    offset = (own("first") - base)[: len(base)]
    page_end = own("start")[:10] + own("whole") >= 1024
    p.check(
        stays_inside=implies(channel.valid, inside(channel.addr[2:], channel.len)),
        room_is_what_is_left=implies(own("held"), own("room") == size - offset),
        the_verdict_is_right=implies(
            own("checked") & own("inside"), inside(own("start"), own("whole"))
        ),
        a_crossing_is_seen=implies(own("checked"), own("crosses") == page_end),
        only_a_crossing_splits=implies(own("second"), own("checked") & own("crosses")),
    )
    p.cover(splits=moves(addresser.burst) & own("second"), refuses=addresser.outside)
    p.prove(tmp_path, INDUCTION, depth=2)


def test_the_registers_keep_the_axi4_lite_rules(tmp_path):
    registers = RegisterFile(LEAST)
    p, bus = Proof(registers=registers, reset_cycles=BUS_RESET_CYCLES), registers.bus
    p.m.d.sync += registers.scan.index.eq(registers.scan.index + 1)
    p.assume(**{f"{channel}_holds": holds(p, bus, channel) for channel in ("aw", "w", "ar")})
    addresses, words, reads = (
        p.count(1, taken(bus, request), taken(bus, response))
        for request, response in (("aw", "b"), ("w", "b"), ("ar", "r"))
    )
    writing, reading = bus.awvalid & bus.wvalid | (addresses != 0), bus.arvalid | (reads != 0)
    busy = registers.status.busy
    settings = Cat(registers.region, registers.fetch_program, registers.task_program)
    p.check(
        responses_hold=holds(p, bus, "b") & holds(p, bus, "r"),
        none_follows_a_reset=implies(p.past(p.reset), ~bus.bvalid & ~bus.rvalid),
        one_access_at_a_time=(addresses <= 1) & (words <= 1) & (reads <= 1),
        only_whole_writes_are_answered=implies(bus.bvalid, (addresses == 1) & (words == 1)),
        only_reads_are_answered=implies(bus.rvalid, reads == 1),
        every_write_is_answered=p.ends_within(2, writing & ~bus.bvalid),
        every_read_is_answered=p.ends_within(LOG_BEATS + 1, reading & ~bus.rvalid),
        settings_are_locked_while_busy=implies(
            p.past(busy, 2, reset=True), settings == p.past(settings)
        ),
    )
    p.cover(
        both_answers_wait=bus.bvalid & ~bus.bready & bus.rvalid & ~bus.rready,
        a_setting_is_written=settings != 0,
    )
    p.prove(tmp_path)
