"""The golden model: plain integer arithmetic on the original weights."""

from abmspconv.golden.model import requantise, run_layer, run_step

__all__ = ["requantise", "run_layer", "run_step"]
