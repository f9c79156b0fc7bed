// A 4 x 8192 x 512 x 16 SDRAM at 50 MHz, which checks its start-up and the timing of each command.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

struct SdramPins {
    bool cs, ras, cas, we, driven;
    unsigned bank, address, mask;
    uint16_t data;
};

class SdramModel {
   public:
    const char* violation = nullptr;

    // One rising edge of the SDRAM's clock. Returns what it drives until the next.
    uint16_t edge(const SdramPins& pins) {
        ++now;
        bool reading = read_at + CAS_LATENCY - 1 == now;
        uint16_t output = reading ? read_data : uint16_t(now * 0x9E37);
        require(!(pins.driven && (reading || read_at + CAS_LATENCY == now)), "both drive the data");
        require(!ready || now - refreshed_at < REFRESH_LIMIT, "a refresh is overdue");
        if (pins.cs && (pins.ras || pins.cas || pins.we)) command(pins);
        return output;
    }

   private:
    static constexpr int64_t POWER_UP = 5000, CAS_LATENCY = 2, T_RAS = 3, T_RC = 4, T_RFC = 4;
    static constexpr int64_t T_MRD = 2, T_WR = 2, REFRESH_LIMIT = 2 * 390, LONG_AGO = -1000;
    struct Bank {
        int row = 0;  // -1 when closed; unknown, and so taken as open, at power-up
        int64_t opened_at = LONG_AGO, closed_at = LONG_AGO, written_at = LONG_AGO;
    };

    std::vector<uint16_t> cells = std::vector<uint16_t>(1 << 24, 0xA5C3);
    std::array<Bank, 4> banks;
    int64_t now = 0, busy_until = POWER_UP, refreshed_at = 0, read_at = LONG_AGO;
    uint16_t read_data = 0;
    int refreshes = 0;
    bool ready = false;

    void require(bool holds, const char* otherwise) {
        if (!holds && !violation) violation = otherwise;
    }

    void close(Bank& bank, int64_t at) {
        if (bank.row >= 0) bank.closed_at = at;
        bank.row = -1;
    }

    void command(const SdramPins& pins) {
        require(now >= busy_until, "a command came too soon after power-up, a refresh or the mode");
        bool all = pins.address & 1 << 10;
        Bank& own = banks[pins.bank];
        if (pins.ras && pins.cas) {
            for (Bank& bank : banks)
                require(bank.row < 0 && now > bank.closed_at, "a bank is open at a refresh");
            busy_until = now + (pins.we ? T_MRD : T_RFC);
            refreshed_at = now;
            refreshes += !pins.we;
            require(!pins.we || (refreshes >= 2 && pins.address == CAS_LATENCY << 4), "a bad mode");
            ready |= pins.we;
        } else if (pins.ras && pins.we) {
            for (Bank& bank : banks)
                if (all || &bank == &own) {
                    require(bank.row < 0 || now >= earliest_close(bank), "an early precharge");
                    close(bank, now);
                }
        } else if (pins.ras) {
            require(ready && own.row < 0, "a row was opened in a bank that is not idle");
            require(now > own.closed_at && now >= own.opened_at + T_RC, "an early activate");
            own.row = pins.address;
            own.opened_at = now;
        } else if (pins.cas) {
            require(ready && own.row >= 0, "an access to a closed bank");
            if (violation) return;
            access(pins, own);
            if (all) close(own, std::max(now + 1, earliest_close(own)));
        }
    }

    static int64_t earliest_close(const Bank& bank) {
        return std::max(bank.opened_at + T_RAS, bank.written_at + T_WR);
    }

    void access(const SdramPins& pins, Bank& bank) {
        uint16_t& cell = cells[(bank.row * 4 + pins.bank) * 512 + pins.address % 512];
        require(pins.we ? pins.driven : !pins.mask, "a write without data, or a masked read");
        if (pins.we) {
            uint16_t kept = (pins.mask & 1 ? 0x00FF : 0) | (pins.mask & 2 ? 0xFF00 : 0);
            cell = (cell & kept) | (pins.data & ~kept);
            bank.written_at = now;
        } else {
            read_data = cell;
            read_at = now;
        }
    }
};
