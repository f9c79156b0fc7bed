"""The choices that turn a layer into windows."""

from dataclasses import dataclass

from abmspconv.compiler.geometry import Geometry
from abmspconv.spec.architecture import Architecture, ceil_div


@dataclass(frozen=True)
class Plan:
    """A section is some groups, whose channels are in the FT-Buffer together.

    If even one group's words do not fit, they go in `chunks`: each window is then one chunk of one
    vector, for a block of as many filters as have room for their partial sums.
    """

    geometry: Geometry
    band_rows: int
    window_vectors: int
    section_groups: int
    chunks: int
    estimated_cycles: int

    @property
    def bands(self) -> int:
        return ceil_div(self.geometry.layer.size[0], self.band_rows)

    @property
    def chunk_words(self) -> int:
        """Words of one group in each chunk, but perhaps the last."""
        return ceil_div(self.geometry.group_words, self.chunks)

    def widest_strip(self, arch: Architecture) -> int:
        return min(arch.svec, int(self.geometry.lanes(self.bands)))

    def sections(self) -> list[range]:
        groups = range(self.geometry.layer.groups)
        return [groups[at : at + self.section_groups] for at in groups[:: self.section_groups]]

    def blocks(self, section: range, arch: Architecture) -> list[range]:
        """The filters that take their turn together."""
        each = self.geometry.group_filters
        filters = range(section.start * each, section.stop * each)
        if self.chunks == 1:
            return [filters]
        room = arch.dp // arch.drain_beats(self.widest_strip(arch))
        size = ceil_div(len(filters), ceil_div(len(filters), room))
        return [filters[at : at + size] for at in range(0, len(filters), size)]
