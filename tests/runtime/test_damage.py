"""Damaged files give a clear error, quickly and in little memory, or else open."""

import contextlib
import hashlib
import time
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from abmspconv import AbmError, compile_model
from abmspconv.spec.architecture import PRESETS, load_architecture

STORED = Path(__file__).with_name("version1.abm").read_bytes()
HEADER_BYTES = 52
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 8))] = draw(st.binary(max_size=8))
    return bytes(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damage")


@contextlib.contextmanager
def bounded():
    tracemalloc.start()
    start = time.process_time()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
        assert time.process_time() - start < 10
    finally:
        tracemalloc.stop()


@seeded
@given(damaged(STORED).filter(lambda data: data != STORED))
def test_any_damage_to_an_abm_file_is_found(folder, data):
    (folder / "m.abm").write_bytes(data)
    with bounded(), pytest.raises(AbmError, match=r"m\.abm"):
        compile_model(folder / "m.abm")


@seeded
@given(damaged(STORED[HEADER_BYTES:]))
def test_a_bad_payload_under_a_good_checksum_opens_or_is_refused(folder, payload):
    checksum = hashlib.sha256(STORED[8:12] + payload).digest()
    header = STORED[:12] + len(payload).to_bytes(8, "little") + checksum
    (folder / "m.abm").write_bytes(header + payload)
    with bounded():
        try:
            model = compile_model(folder / "m.abm")
        except AbmError as error:
            assert "m.abm" in str(error)
        else:
            assert model.network.inputs


@seeded
@given(damaged(PRESETS["small"].to_toml().encode()))
def test_a_damaged_architecture_file_opens_or_is_refused(folder, data):
    (folder / "a.toml").write_bytes(data)
    with bounded():
        try:
            core = load_architecture(folder / "a.toml")
        except AbmError as error:
            assert "a.toml" in str(error)
        else:
            assert core.accumulators > 0
