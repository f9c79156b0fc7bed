// A board's system, its SDRAM and the far end of its UART, behind a C interface for board.py.
#include <deque>

#include "Vtop.h"
#include "sdram_model.h"
#include "verilated.h"

namespace {

constexpr int RESET_CYCLES = 8;

struct Board {
    VerilatedContext context;
    Vtop system{&context};
    SdramModel sdram;
    SdramPins pins{};
    uint16_t read_data = 0;
    int bit_cycles;
    std::deque<uint8_t> to_board, from_board;
    int sent_cycles = 0, heard_cycles = 0, heard = 0;

    // The pins' registers are outside the system. The SDRAM's edge comes a quarter cycle later.
    void tick() {
        system.clk = 0;
        system.eval();
        pins = {bool(system.sdram_cs), bool(system.sdram_ras),   bool(system.sdram_cas),
                bool(system.sdram_we), bool(system.sdram_dq_oe), system.sdram_ba,
                system.sdram_a,        system.sdram_dqm,         system.sdram_dq_o};
        system.clk = 1;
        system.eval();
        system.sdram_dq_i = read_data;
        read_data = sdram.edge(pins);
    }

    void send() {
        system.rx = 1;
        if (to_board.empty()) return;
        system.rx = (to_board.front() << 1 | 1 << 9) >> sent_cycles / bit_cycles & 1;
        if (++sent_cycles == 10 * bit_cycles) {
            sent_cycles = 0;
            to_board.pop_front();
        }
    }

    void listen() {
        if (!heard_cycles && system.tx) return;
        if (heard_cycles % bit_cycles == bit_cycles / 2) heard = heard >> 1 | system.tx << 9;
        if (++heard_cycles > 9 * bit_cycles + bit_cycles / 2) {
            heard_cycles = 0;
            from_board.push_back(heard >> 1);
        }
    }
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Board* board_open(int bit_cycles) {
    Board* board = new Board;
    board->bit_cycles = bit_cycles;
    board->system.rx = board->system.rst = 1;
    for (int cycle = 0; cycle < RESET_CYCLES; ++cycle) board->tick();
    board->system.rst = 0;
    return board;
}

void board_close(Board* board) { delete board; }

const char* board_violation(Board* board) { return board->sdram.violation; }

// Queues `size` bytes, runs, and replaces them with those that came back: at most one a cycle.
int board_run(Board* board, int cycles, uint8_t* bytes, int size) {
    board->to_board.insert(board->to_board.end(), bytes, bytes + size);
    while (cycles--) {
        board->send();
        board->tick();
        board->listen();
    }
    int count = board->from_board.size();
    std::copy(board->from_board.begin(), board->from_board.end(), bytes);
    board->from_board.clear();
    return count;
}
}
#pragma GCC visibility pop
