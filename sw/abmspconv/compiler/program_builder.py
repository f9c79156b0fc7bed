"""Collects the two programs of a step, and works out what each must wait for."""

from bisect import bisect_left
from typing import Any

import numpy as np

from abmspconv.compiler.patterns import Pattern
from abmspconv.compiler.task_packer import TaskList
from abmspconv.compiler.timing.outline import Fetch, Window
from abmspconv.spec.program import (
    FETCH,
    PREFETCH_WORDS,
    PROGRESS_BITS,
    WINDOW,
    WORD_BITS,
    Opcode,
)
from abmspconv.spec.record import Record

_WORD_BYTES = WORD_BITS // 8


class Program:
    """Descriptors, each followed by its words. Addresses stay relative until it is encoded."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._rows: list[list[int]] = []
        self._tails: list[tuple[bytes, ...]] = []
        self.size = PREFETCH_WORDS * _WORD_BYTES

    def add(self, *tails: bytes, **fields: int) -> None:
        self._rows.append([fields.get(name, 0) for name in self._record.fields])
        self._tails.append(tails)
        self.size += self._record.units(WORD_BITS) * _WORD_BYTES + sum(map(len, tails))

    def encode(self, base: int) -> bytes:
        """The program with `base` added to every address, then room for the core to read ahead."""
        columns = dict(zip(self._record.fields, np.array(self._rows, np.int64).T, strict=True))
        columns["address"] += base
        packed = self._record.pack_words(**columns)
        size = len(packed) // len(self._rows)
        parts = []
        for index, tails in enumerate(self._tails):
            parts += [packed[index * size : (index + 1) * size], *tails]
        return b"".join(parts).ljust(self.size, b"\0")


class ProgramBuilder:
    """FT-Buffer words are numbered without wrapping here, in the order that they are filled."""

    def __init__(self, df: int) -> None:
        self.fetches, self.tasks = Program(FETCH), Program(WINDOW)
        self._df = df
        self._next_word = 0
        self._fetch_count = 0
        self._first_words: list[int] = []  # of each window
        self._waited = 0
        self.outline: list[list[Window]] = []
        """Each marked stage, for the cycle model."""
        self._windows: list[Window] = []
        self._fetches: list[Fetch] = []

    @property
    def windows(self) -> int:
        return len(self._first_words)

    def allocate(self, words: int) -> int:
        self._next_word += words
        return self._next_word - words

    def blockers(self, end_word: int) -> int:
        """How many windows must retire before the words up to `end_word` can be written."""
        return bisect_left(self._first_words, end_word - self._df)

    def fetch(
        self, pattern: Pattern, *, after: int, word: int, word_step: int, **fields: int
    ) -> None:
        # Never waiting for less than before keeps the wrapping count unambiguous.
        self._waited = max(self._waited, after)
        self._fetch_count += 1
        words = fields["channels"] * fields["rows"]
        self._fetches.append(Fetch(pattern, words, self.windows - self._waited))
        self.fetches.add(
            pattern.words,
            opcode=Opcode.FETCH,
            moves=pattern.moves,
            bursts=pattern.bursts,
            after_windows=self._waited % (1 << PROGRESS_BITS),
            word=word % self._df,
            word_step=word_step % self._df,
            **fields,
        )

    def window(
        self,
        pattern: Pattern,
        tasks: TaskList,
        *,
        top: bool,
        word: int,
        word_step: int,
        **fields: Any,
    ) -> None:
        """A window that needs every fetch so far."""
        shape = {name: value for name, value in fields.items() if name in Window._fields}
        self._windows.append(Window(self._fetches, pattern, tasks.outline, **shape, top=top))
        self._fetches = []
        self._first_words.append(word)
        self.tasks.add(
            pattern.words,
            tasks.words,
            opcode=Opcode.WINDOW,
            moves=pattern.moves,
            bursts=pattern.bursts,
            tasks=tasks.count,
            weights=tasks.address,
            after_fetches=self._fetch_count % (1 << PROGRESS_BITS),
            word=word % self._df,
            word_step=word_step % self._df,
            **fields,
        )

    def mark(self, address: int) -> None:
        self.tasks.add(opcode=Opcode.MARK, address=address)
        self.outline.append(self._windows)
        self._windows = []

    def end(self) -> None:
        self.fetches.add(opcode=Opcode.END)
        self.tasks.add(opcode=Opcode.END)
