"""The ULX3S with an LFE5U-85F and 32 MiB of SDRAM."""

from amaranth_boards.ulx3s import ULX3S_85F_Platform

from abmspconv_hw.boards.board import Board

BOARD = Board(
    platform=ULX3S_85F_Platform,
    sdram="MT48LC16M16",
    preset="ulx3s",
    constraints="ulx3s.lpf",
    held_high=(("esp32", "gpio0"),),  # low would put the ESP32 in its bootloader
)
