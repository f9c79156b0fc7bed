"""The serial link between a host and a board.

A frame is little-endian 32-bit words, the last their CRC-32, between two FLAG bytes. A request is
HEADER, a byte address, and for a write its data. The reply is the same HEADER, the size of the
board's memory, and for a read its data. A damaged frame gets no reply.
"""

from abmspconv.spec.record import Record

BAUD = 2_000_000
FLAG = 0x7E
ESCAPE = 0x7D
ESCAPED_BIT = 0x20
"""Inside a frame, FLAG or ESCAPE is sent as ESCAPE, then itself with this bit flipped."""
MAX_WORDS = 500
FRAMING_WORDS = 3

HEADER = Record(
    "link header",
    sequence=16,  # a write that repeats the last request's is answered, but not done again
    words=9,
    write=1,
    memory=1,  # otherwise the core's registers
)
