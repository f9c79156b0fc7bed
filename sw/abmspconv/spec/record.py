"""Bit-packed records, from which both the encoders and the gateware's layouts derive."""

from typing import Any

import numpy as np

from abmspconv.errors import ModelError


class Record:
    """Named fields packed from the least significant bit up. A negative width means signed."""

    def __init__(self, name: str, /, **fields: int) -> None:
        self.name = name
        self.fields = fields
        self.offsets: dict[str, int] = {}
        self.bits = 0
        for field, width in fields.items():
            self.offsets[field] = self.bits
            self.bits += abs(width)

    def limit(self, field: str) -> int:
        """The largest value that a field holds."""
        width = self.fields[field]
        return (1 << (width if width > 0 else -width - 1)) - 1

    def units(self, unit_bits: int) -> int:
        """How many words of `unit_bits` the record takes."""
        return -(-self.bits // unit_bits)

    def _check(self, field: str, low: int, high: int) -> None:
        limit = self.limit(field)
        if high > limit or low < (0 if self.fields[field] > 0 else -limit - 1):
            value = high if high > limit else low
            raise ModelError(f"{value} is too large for the {field} field of a {self.name}")

    def pack(self, **values: int) -> int:
        """Omitted fields are zero."""
        packed = 0
        for field, value in values.items():
            self._check(field, value, value)
            packed |= (int(value) & ((1 << abs(self.fields[field])) - 1)) << self.offsets[field]
        return packed

    def encode(self, **values: int) -> bytes:
        """One record as little-endian 32-bit words."""
        return self.pack(**values).to_bytes(4 * self.units(32), "little")

    def pack_array(self, **values: Any) -> np.ndarray:
        """Many records from broadcast integer arrays, as uint16 (..., units)."""
        shape = np.broadcast_shapes(*map(np.shape, values.values()))
        packed = np.zeros((*shape, self.units(16)), np.uint16)
        for field, value in values.items():
            value = np.asarray(value, np.int64)
            self._check(field, int(value.min(initial=0)), int(value.max(initial=0)))
            offset, width = self.offsets[field], abs(self.fields[field])
            value = (value & ((1 << width) - 1)) << offset % 16
            for unit in range(offset // 16, (offset + width + 15) // 16):
                packed[..., unit] |= value.astype(np.uint16)
                value >>= 16
        return packed

    def pack_words(self, **values: Any) -> bytes:
        """Many records from broadcast integer arrays, each as little-endian 32-bit words."""
        packed = self.pack_array(**values)
        words = np.zeros((*packed.shape[:-1], 2 * self.units(32)), "<u2")
        words[..., : packed.shape[-1]] = packed
        return words.tobytes()

    def extract(self, packed: Any, field: str) -> Any:
        """One field of a packed integer, or of an integer array of records up to 32 bits."""
        width = self.fields[field]
        value = (packed >> self.offsets[field]) & ((1 << abs(width)) - 1)
        return value if width > 0 else value - ((value >> (-width - 1)) << -width)

    def unpack(self, packed: int) -> dict[str, int]:
        return {field: self.extract(packed, field) for field in self.fields}
