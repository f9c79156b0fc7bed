"""A memory that synthesis may map to block RAM with no logic around it."""

from typing import Any

from amaranth.lib import memory


def block_ram(shape: Any, depth: int) -> memory.Memory:
    """Its owner never uses what it reads from an address that is being written."""
    attributes: Any = {"no_rw_check": 1}
    return memory.Memory(shape=shape, depth=depth, init=[], attrs=attributes)
