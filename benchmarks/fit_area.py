"""Fit the area model's costs to Yosys's counts. Run it after any change to the gateware."""

import json
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from abmspconv.explore import area
from abmspconv.spec.architecture import LIMITS, Architecture
from abmspconv_hw.synthesis import synthesise

DEVICES = {"ecp5": "lfe5u-85f", "xc7": "xc7"}
# In the order of LIMITS. No preset is here, so the presets test the fit.
SHAPES = (
    (1, 1, 1, 8, 512, 512, 512, 1, 1, 512, 4),
    (1, 2, 2, 32, 1024, 1024, 512, 1, 8, 512, 8),
    (2, 1, 8, 64, 512, 2048, 512, 2, 2, 1024, 16),
    (1, 4, 4, 16, 2048, 1024, 256, 4, 4, 2048, 32),
    (3, 2, 3, 18, 1024, 4096, 1024, 2, 1, 512, 4),
    (1, 1, 6, 120, 1024, 512, 512, 3, 10, 512, 8),
    (1, 6, 12, 48, 4096, 2048, 512, 1, 2, 4096, 8),
    (4, 1, 4, 8, 512, 1024, 256, 2, 2, 512, 16),
    (1, 2, 8, 24, 1024, 8192, 512, 3, 3, 1024, 64),
    (1, 4, 4, 64, 512, 1024, 512, 2, 4, 512, 4),
    (2, 2, 2, 24, 8192, 512, 512, 4, 2, 1024, 8),
    (1, 2, 16, 160, 2048, 2048, 512, 2, 5, 2048, 16),
    (1, 3, 1, 16, 1024, 1024, 512, 2, 12, 512, 4),
    (1, 2, 5, 80, 512, 4096, 256, 1, 16, 512, 32),
)


def _non_negative_fit(counts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Least squares, less each column whose cost would be negative."""
    costs, kept = np.zeros(counts.shape[1]), np.ones(counts.shape[1], bool)
    while True:
        costs[kept] = np.linalg.lstsq(counts[:, kept], wanted)[0]
        if costs.min() >= 0:
            return costs
        worst = (costs * np.linalg.norm(counts, axis=0)).argmin()
        costs[worst], kept[worst] = 0, False


def _fit(cores: list[Architecture], resource: str) -> dict[str, float]:
    counted = np.array([getattr(synthesise(core), resource) for core in cores], float)
    wanted = counted - [area.known_area(core)[resource] for core in cores]
    counts = np.array([list(area.parts(core).values()) for core in cores])
    costs = _non_negative_fit(counts / counted[:, None], wanted / counted)
    return dict(zip(area.parts(cores[0]), costs.round(2).tolist(), strict=True))


def cores(device: str) -> list[Architecture]:
    shapes = (Architecture(**dict(zip(LIMITS, shape, strict=True))) for shape in SHAPES)
    return [replace(shape, device=device) for shape in shapes]


if __name__ == "__main__":
    fitted = {
        family: {resource: _fit(cores(device), resource) for resource in ("luts", "flip_flops")}
        for family, device in DEVICES.items()
    }
    Path(str(area.COSTS_FILE)).write_text(json.dumps(fitted, indent=2) + "\n")
