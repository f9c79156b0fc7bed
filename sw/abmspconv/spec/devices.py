"""The FPGAs that a core can be sized and synthesised for."""

import msgspec

from abmspconv.errors import ArchitectureError


class Part(msgspec.Struct, frozen=True):
    """What a device holds, with block RAM in 18-kbit blocks, and nextpnr's option for it."""

    family: str
    luts: int
    flip_flops: int
    multipliers: int
    brams: int
    nextpnr_option: str | None = None


_ECP5_SIZES = {25: (24288, 28, 56), 45: (43848, 72, 108), 85: (83640, 156, 208)}
_ECP5_KINDS = {"lfe5u": "", "lfe5um": "um-", "lfe5um5g": "um5g-"}

DEVICES = {
    # No one part: the budget for comparison with the paper.
    "xc7": Part("xc7", 160_000, 320_000, 480, 2435),
    **{
        f"{kind}-{size}f": Part("ecp5", luts, luts, multipliers, brams, f"--{prefix}{size}k")
        for kind, prefix in _ECP5_KINDS.items()
        for size, (luts, multipliers, brams) in _ECP5_SIZES.items()
    },
}


def find_part(name: str) -> Part:
    if name.lower() not in DEVICES:
        raise ArchitectureError(f"{name!r} is not a known device: {', '.join(DEVICES)}")
    return DEVICES[name.lower()]
