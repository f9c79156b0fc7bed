"""What decides the time that a stage's fetches and windows take."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from abmspconv.compiler.patterns import Pattern


class Task(NamedTuple):
    run_rows: int
    position_rows: int
    runs: int  # of its longest filter
    cycles: list[int]  # for each engine, over one vector; zero where there is no filter
    positions: list[int]


@dataclass(frozen=True)
class Tasks:
    """The fields of `Task`, as arrays over the tasks of a window."""

    run_rows: np.ndarray
    position_rows: np.ndarray
    runs: np.ndarray
    cycles: np.ndarray
    positions: np.ndarray

    @cached_property
    def each(self) -> list[Task]:
        return list(map(Task, *(getattr(self, name).tolist() for name in Task._fields)))

    @cached_property
    def filters(self) -> int:
        return int(np.count_nonzero(self.cycles))

    @cached_property
    def totals(self) -> tuple[int, int, int]:
        """Tasks, rows, and the units' cycles over one vector."""
        rows = self.run_rows + self.position_rows
        return len(rows), int(rows.sum()), int(self.cycles.max(axis=1).sum())


class Fetch(NamedTuple):
    pattern: Pattern
    words: int
    overlap: int  # how many of the windows before its own may still be open


class Window(NamedTuple):
    fetches: list[Fetch]  # those that no earlier window needs
    pattern: Pattern
    tasks: Tasks
    vectors: int
    drain_beats: int
    short: bool
    first: bool
    last: bool
    pool: bool
    top: bool  # the first of its strip
