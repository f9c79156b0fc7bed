// An AXI4 memory with one data path, which also checks that its master keeps the rules.
#pragma once

#include <cstdint>
#include <cstring>
#include <deque>
#include <random>
#include <string>

#include "Vtop.h"

// Mirrors `_Settings` in simulator.py, which may change it between calls.
struct Settings {
    uint8_t* bytes;
    uint64_t base, size;
    uint64_t latency_cycles, jitter_cycles, stall_percent;
    uint64_t paused;
    uint64_t failing_read, failing_write;  // bus addresses whose beat is answered with an error
};

// Reads and writes take the data path a whole burst at a time, in the order that they become
// ready, and it idles one cycle after each. A read is ready `latency_cycles` after its request. A
// write is ready at once, and is answered after that latency, or after its data if that is later.
class MemoryModel {
public:
    std::string violation;

    MemoryModel(Vtop& core, const Settings& settings, uint64_t seed)
        : core(core), settings(settings), random(seed) {}

    void reset() {
        reads.clear();
        writes.clear();
        responses.clear();
        serving = nullptr;
        ar = aw = {};
        w_waiting = false;
        core.m_axi_rvalid = core.m_axi_bvalid = 0;
    }

    // Set the core's inputs for the coming edge.
    void drive() {
        if (!serving && now >= free_at) {
            bool read = !reads.empty() && reads.front().ready_at <= now;
            if (!writes.empty() && (!read || writes.front().ready_at < reads.front().ready_at))
                serving = &writes;
            else if (read)
                serving = &reads;
        }
        core.m_axi_arready = reads.size() < OUTSTANDING && willing();
        core.m_axi_awready = writes.size() + responses.size() < OUTSTANDING && willing();
        core.m_axi_wready = serving == &writes && willing();
        core.m_axi_rvalid = serving == &reads && willing();
        if (core.m_axi_rvalid) {
            const Burst& burst = reads.front();
            std::memcpy(&core.m_axi_rdata, at(burst.address), BEAT_BYTES);
            core.m_axi_rlast = burst.beats == 1;
            core.m_axi_rresp = covers(burst.address, settings.failing_read) ? SLVERR : 0;
        }
        core.m_axi_bvalid = !responses.empty() && responses.front().answer_at <= now && willing();
        if (core.m_axi_bvalid) core.m_axi_bresp = responses.front().failed ? SLVERR : 0;
    }

    // Take the transfers that the coming edge makes.
    void sample() {
        require(core.m_axi_rready && core.m_axi_bready, "the core refused a response");
        if (core.m_axi_rvalid) next_beat();
        if (core.m_axi_bvalid) responses.pop_front();
        take_write_data();
        take_request(ar, {core.m_axi_arvalid, core.m_axi_araddr, core.m_axi_arlen},
                     core.m_axi_arready, core.m_axi_arsize, core.m_axi_arburst, reads);
        take_request(aw, {core.m_axi_awvalid, core.m_axi_awaddr, core.m_axi_awlen},
                     core.m_axi_awready, core.m_axi_awsize, core.m_axi_awburst, writes);
        ++now;
    }

private:
    // Verilator keeps a port of any width as little-endian words, so beats are copied as bytes.
    static constexpr uint64_t BEAT_BYTES = sizeof(Vtop::m_axi_rdata);
    static constexpr uint64_t PAGE_BYTES = 4096;
    static constexpr size_t OUTSTANDING = 16;
    static constexpr uint8_t INCR = 1, SLVERR = 2;

    struct Request {
        uint8_t valid;
        uint32_t address;
        uint8_t len;
    };
    struct Burst {
        uint64_t address, beats, ready_at, answer_at;
        bool failed;
    };
    struct WriteBeat {
        uint8_t data[BEAT_BYTES];
        uint64_t strobe;
        bool last;
    };

    Vtop& core;
    const Settings& settings;
    std::mt19937_64 random;
    std::deque<Burst> reads, writes, responses;
    std::deque<Burst>* serving = nullptr;
    uint64_t now = 0, free_at = 0;
    Request ar{}, aw{};  // offered at the last edge, and not taken
    WriteBeat w{};
    bool w_waiting = false;
    uint8_t nowhere[BEAT_BYTES]{};

    bool require(bool rule, const char* message) {
        if (!rule && violation.empty()) violation = message;
        return rule;
    }

    bool willing() {
        return !settings.paused &&
               (!settings.stall_percent || random() % 100 >= settings.stall_percent);
    }

    // Checked again at each beat, since the host may have replaced the region since the request.
    uint8_t* at(uint64_t address) {
        uint64_t offset = address - settings.base;
        bool inside = require(offset + BEAT_BYTES <= settings.size, "the region shrank in a burst");
        return inside ? settings.bytes + offset : nowhere;
    }

    static bool covers(uint64_t beat, uint64_t address) { return address - beat < BEAT_BYTES; }

    void next_beat() {
        Burst& burst = serving->front();
        burst.address += BEAT_BYTES;
        if (--burst.beats) return;
        if (serving == &writes) responses.push_back(burst);
        serving->pop_front();
        serving = nullptr;
        free_at = now + 2;
    }

    void take_request(Request& waiting, Request offer, bool ready, uint8_t size, uint8_t kind,
                      std::deque<Burst>& queue) {
        require(!waiting.valid ||
                    (offer.valid && offer.address == waiting.address && offer.len == waiting.len),
                "a request changed before it was accepted");
        waiting = ready ? Request{} : offer;
        if (!offer.valid || !ready) return;
        uint64_t first = offer.address, beats = offer.len + 1, end = first + beats * BEAT_BYTES;
        require(kind == INCR && 1u << size == BEAT_BYTES && first % BEAT_BYTES == 0,
                "a burst is not of whole, aligned, consecutive beats");
        require(first / PAGE_BYTES == (end - 1) / PAGE_BYTES, "a burst crosses a 4 KiB boundary");
        if (!require(first >= settings.base && end <= settings.base + settings.size,
                     "a burst leaves the memory region"))
            return;
        uint64_t answer_at = now + settings.latency_cycles;
        if (settings.jitter_cycles) answer_at += random() % (settings.jitter_cycles + 1);
        queue.push_back({first, beats, &queue == &reads ? answer_at : now, answer_at, false});
    }

    void take_write_data() {
        if (w_waiting)
            require(core.m_axi_wvalid && w.strobe == core.m_axi_wstrb &&
                        w.last == core.m_axi_wlast &&
                        !std::memcmp(w.data, &core.m_axi_wdata, BEAT_BYTES),
                    "write data changed before it was accepted");
        w_waiting = core.m_axi_wvalid && !core.m_axi_wready;
        if (!core.m_axi_wvalid) return;
        std::memcpy(w.data, &core.m_axi_wdata, BEAT_BYTES);
        w.strobe = core.m_axi_wstrb;
        w.last = core.m_axi_wlast;
        if (w_waiting) return;
        Burst& burst = writes.front();
        require(w.last == (burst.beats == 1), "wlast disagrees with the burst's length");
        burst.failed |= covers(burst.address, settings.failing_write);
        for (uint64_t byte = 0; byte < BEAT_BYTES; ++byte)
            if (w.strobe >> byte & 1) at(burst.address)[byte] = w.data[byte];
        next_beat();
    }
};
