"""The FPGAs that a core can be sized and synthesised for."""

from importlib import resources

import msgspec

from abmspconv.errors import ArchitectureError

RESOURCES = ("luts", "flip_flops", "multipliers", "brams")


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One line of devices.toml, which explains the fields."""

    family: str
    luts: int
    flip_flops: int
    multipliers: int
    brams: int
    bus_bytes: int
    fill: float = 0.8
    nextpnr_option: str | None = None


DEVICES = msgspec.toml.decode(
    resources.files("abmspconv.spec").joinpath("devices.toml").read_bytes(), type=dict[str, Part]
)
DEVICES |= {
    name.replace("lfe5u", f"lfe5{kind}"): msgspec.structs.replace(
        part, nextpnr_option=part.nextpnr_option.replace("--", f"--{kind}-")
    )
    for kind in ("um", "um5g")
    for name, part in DEVICES.items()
    if part.nextpnr_option
}


def find_part(name: str) -> Part:
    if name.lower() not in DEVICES:
        raise ArchitectureError(f"{name!r} is not a known device: {', '.join(DEVICES)}")
    return DEVICES[name.lower()]
