"""Pruning, clustering and quantising a float model for an architecture, without training."""

from abmspconv.compress.pipeline import Compressed, Compressor, compress
from abmspconv.compress.settings import Settings

__all__ = ["Compressed", "Compressor", "Settings", "compress"]
