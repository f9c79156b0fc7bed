"""How compile time and memory grow with the weights, the pixels and the batch."""

import sys
import time
import tracemalloc

import publish
import workloads

from abmspconv import compile_model

GROWTHS = (
    ("Weights", (640, 14, 1), (2024, 14, 1)),
    ("Pixels", (64, 448, 1), (64, 1417, 1)),
    ("Batch", (64, 112, 32), (64, 112, 320)),
)
"""The channels, size and batch of a 3 x 3 layer, and of one that is ten times the job."""
NOISE = 1.2


def _cost(channels: int, size: int, batch: int) -> tuple[float, float]:
    """Seconds of processor time, and the peak of Python's and numpy's megabytes."""
    path, seconds = workloads.convolution(channels, size, 50), []
    for _ in range(3):
        start = time.process_time()
        compile_model(path, batch=batch)
        seconds.append(time.process_time() - start)
    tracemalloc.start()
    compile_model(path, batch=batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(seconds), peak / 1e6


def main() -> None:
    rows, worst = [], 0.0
    for title, small, large in GROWTHS:
        pairs = list(zip(_cost(*small), _cost(*large), strict=True))
        rows.append([title, *(f"{one:.3g} to {ten:.3g}, x {ten / one:.1f}" for one, ten in pairs)])
        worst = max(worst, *(ten / one for one, ten in pairs))
    publish.table("verification.md", "growth", ["Ten times the", "Seconds", "Megabytes"], rows)
    sys.exit(worst > 10 * NOISE)


if __name__ == "__main__":
    main()
