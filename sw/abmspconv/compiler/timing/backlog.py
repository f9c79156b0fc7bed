"""What has entered a queue, and when it will have left."""

from collections import deque


class Backlog:
    def __init__(self) -> None:
        self._parts: deque[tuple[float, float, float]] = deque()
        self._amount = 0.0

    def add(self, amount: float, end: float, cycles: float) -> None:
        """An amount that leaves evenly, over the `cycles` before `end`."""
        self._parts.append((amount, end, cycles / amount))
        self._amount += amount

    def down_to(self, limit: float) -> float:
        """When no more than `limit` is left. Zero if that is long past."""
        parts = self._parts
        while parts and self._amount - parts[0][0] > limit:
            self._amount -= parts.popleft()[0]
        if not parts or self._amount <= limit:
            return 0.0
        amount, end, each = parts[0]
        return end - each * (limit - (self._amount - amount))
