"""Where each map lives in memory."""

from dataclasses import dataclass

from abmspconv.compiler.patterns import row_beats
from abmspconv.network import Value


@dataclass(frozen=True)
class MapLayout:
    """Sizes are in beats, and the address counts from the start of the maps."""

    value: Value
    address: int
    row_beats: int

    @property
    def channel_beats(self) -> int:
        return self.value.map_shape[1] * self.row_beats

    @property
    def end(self) -> int:
        return self.address + self.value.map_shape[0] * self.channel_beats


def stored_value(level: int, value: Value) -> int:
    """What the core holds for a level of a map: it works in int8 throughout."""
    return level - 128 if value.dtype == "uint8" else level


def place_maps(uses: list[list[Value]], batch: int, bus_bytes: int) -> dict[str, MapLayout]:
    """Give every map an address, given those used at each moment. Dead maps' room is reused."""
    last_use = {value.name: moment for moment, values in enumerate(uses) for value in values}
    placed: dict[str, MapLayout] = {}
    live: list[MapLayout] = []
    for moment, values in enumerate(uses):
        live = [other for other in live if last_use[other.value.name] >= moment]
        for value in values:
            if value.name in placed:
                continue
            layout = MapLayout(value, 0, row_beats(value.map_shape[2], batch, bus_bytes))
            for other in sorted(live, key=lambda other: other.address):
                if layout.end > other.address:
                    layout = MapLayout(value, other.end, layout.row_beats)
            placed[value.name] = layout
            live.append(layout)
    return placed
