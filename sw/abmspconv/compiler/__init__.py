"""From a quantised network to encoded weights and the core's programs."""

from abmspconv.compiler.encoder import EncodedFilter, decode, encode
from abmspconv.compiler.linker import compile_network

__all__ = ["EncodedFilter", "compile_network", "decode", "encode"]
