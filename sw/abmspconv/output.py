"""Output files that are written whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from abmspconv.errors import AbmError


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AbmError(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    """Pipes and devices are written in place: a rename would replace the device itself."""
    return path.is_fifo() or path.is_char_device()


def check_writable(path: Path) -> None:
    """Raise now what writing `path` would raise after the work is done."""
    if path.is_dir():
        raise AbmError(f"cannot write {path}: it is a folder")
    if not _is_stream(path):
        with _naming(path):
            tempfile.TemporaryFile(dir=path.resolve().parent).close()


@contextlib.contextmanager
def write_whole(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block finishes."""
    with _naming(path):
        if _is_stream(path):
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        draft = target.with_name(f".abmspconv-{os.urandom(8).hex()}")
        try:
            with draft.open("xb") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
