"""The moves and bursts that carry a strip between memory and the lanes."""

from dataclasses import dataclass

import numpy as np

from abmspconv.compiler.geometry import Geometry
from abmspconv.spec.architecture import READ_BURST_BEATS, WRITE_BURST_BEATS, ceil_div
from abmspconv.spec.program import BURST, MAX_STRIDE, MOVE


@dataclass(frozen=True)
class Pattern:
    moves: int
    bursts: int
    beats: int
    first_beat: int  # the bursts' offsets count from here
    words: bytes


PADDING = Pattern(1, 1, 1, 0, MOVE.encode(ends_beat=1) + BURST.encode())
"""Leaves a word as padding. A pattern cannot be empty, so this reads a beat and drops it."""


def row_beats(width: int, batch: int, bus_bytes: int) -> int:
    """Beats that a row of a map takes in memory."""
    return ceil_div(width * batch, bus_bytes)


def _stretches(follows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first item and length of each stretch, given whether each item follows the last."""
    edges = np.flatnonzero(np.concatenate(([True], ~follows, [True])))
    return edges[:-1], edges[1:] - edges[:-1]


def _pattern(
    lanes: np.ndarray, addresses: np.ndarray, bus_bytes: int, stride: int, *, storing: bool
) -> Pattern:
    source, target = (lanes, addresses) if storing else (addresses, lanes)
    # A move keeps within one beat, and within one bus width of the source.
    block = addresses // (bus_bytes // stride if storing else bus_bytes)
    firsts, counts = _stretches(
        (source[1:] - source[:-1] == stride)
        & (target[1:] - target[:-1] == 1)
        & (block[1:] == block[:-1])
    )
    beats, columns = np.divmod(addresses[firsts], bus_bytes)
    ends_beat = np.append(beats[1:] != beats[:-1], True)
    moves = MOVE.pack_words(
        lane=lanes[firsts],
        count=counts,
        byte=columns,
        rotation=(source[firsts] - target[firsts] * stride) % bus_bytes,
        stride_less_one=stride - 1,
        ends_beat=ends_beat,
    )

    beats, longest = beats[ends_beat], WRITE_BURST_BEATS if storing else READ_BURST_BEATS
    first_beat = int(beats.min())
    bursts = [
        BURST.encode(offset=offset, beats_less_one=min(longest, start + length - offset) - 1)
        for firsts, lengths in [_stretches(beats[1:] - beats[:-1] == 1)]
        for start, length in zip(
            (beats[firsts] - first_beat).tolist(), lengths.tolist(), strict=True
        )
        for offset in range(start, start + length, longest)
    ]
    return Pattern(len(counts), len(bursts), len(beats), first_beat, moves + b"".join(bursts))


def fetch_pattern(
    geometry: Geometry,
    strip: range,
    word: int,
    bands: range,
    band_starts: np.ndarray,
    bus_bytes: int,
) -> Pattern:
    """Fills a column word of a strip from row zero of each of `bands`. Other lanes are padding."""
    layer, columns = geometry.layer, geometry.columns
    width = layer.source.map_shape[2]
    lanes = np.arange(len(strip) + columns.taps[word] - 1)
    band, image, place = geometry.locate(lanes + strip.start)
    column = place * columns.stride + columns.bases[word]
    inside = (column >= 0) & (column < width) & (band >= bands.start) & (band < bands.stop)
    inside &= place < geometry.row_lanes + columns.taps[word] - 1
    if not inside.any():
        return PADDING
    row_bytes = row_beats(width, geometry.batch, bus_bytes) * bus_bytes
    addresses = band_starts[band[inside]] * layer.strides[0] * row_bytes
    addresses += (image * width + column)[inside]
    stride = width if geometry.pitch == 1 else columns.stride
    return _pattern(
        lanes[inside], addresses, bus_bytes, stride if stride <= MAX_STRIDE else 1, storing=False
    )


def store_pattern(
    geometry: Geometry, strip: range, width: int, band_starts: np.ndarray, left: int, bus_bytes: int
) -> Pattern:
    """Writes a strip's live lanes to row zero of each band, from column `left` of a map."""
    shrink = geometry.shrink
    stride = shrink * geometry.columns.spacing
    lanes = np.arange(len(strip))
    band, image, column = geometry.locate(lanes + strip.start)
    live = (column < geometry.row_lanes) & (column % stride == 0)
    row_bytes = row_beats(width, geometry.batch, bus_bytes) * bus_bytes
    addresses = band_starts[band] // shrink * row_bytes + image * width + left + column // stride
    return _pattern(lanes[live], addresses[live], bus_bytes, stride, storing=True)
