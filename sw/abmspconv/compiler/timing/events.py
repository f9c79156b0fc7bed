"""Processes that take turns in order of time.

Each process keeps its own clock, and may know a time well before it comes. The order only
matters where processes share something, so they yield just before they use it.
"""

import heapq
from collections.abc import Generator
from itertools import count
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Steps = Generator[Any, None, Item]
"""Yields (time, priority) to wait for its turn, the lowest first, or a `Log` to wait for news."""


class Log(Generic[Item]):
    """What one process has told others so far."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self._waiting: list[tuple[Steps[None], list[Steps[None]]]] = []

    def wake(self, process: Steps[None], woken: list[Steps[None]]) -> None:
        """At the next news, add `process` to `woken`."""
        self._waiting.append((process, woken))

    def post(self, item: Item) -> None:
        self.items.append(item)
        while self._waiting:
            process, woken = self._waiting.pop(0)
            woken.append(process)

    def get(self, index: int) -> Steps[Item]:
        while index >= len(self.items):
            yield self
        return self.items[index]


def time_of(log: Log[float], number: int) -> Steps[float]:
    """When the log's count reached `number`."""
    return (yield from log.get(number - 1)) if number > 0 else 0.0


def run(processes: list[Steps[None]]) -> None:
    """Until every process has ended or waits for news."""
    turns: list[tuple[float, int, int, Steps[None]]] = []
    arrival = count()
    while processes or turns:
        process = processes.pop() if processes else heapq.heappop(turns)[3]
        wish = next(process, None)
        while type(wish) is tuple and not processes and (not turns or wish < turns[0]):
            wish = next(process, None)
        if type(wish) is tuple:
            heapq.heappush(turns, (*wish, next(arrival), process))
        elif isinstance(wish, Log):
            wish.wake(process, processes)
