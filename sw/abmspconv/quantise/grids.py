"""The 256 real values that each channel of each map can hold."""

import math
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from abmspconv.operators.support.numbers import Quantisation
from abmspconv.quantise import sharing
from abmspconv.quantise.maps import Map, Maps, compact
from abmspconv.quantise.running import FloatModel
from abmspconv.quantise.statistics import Statistics
from abmspconv.quantise.units import Kind, Unit

LOW, HIGH = -128, 127
_FLAT = 2.0**-12
"""A table's function is flat while it stays within this share of its range."""
_RARE = 3.0
"""A range leaves room for a sample that reaches this many standard deviations further."""
_SURE_LOGIT = 4.0
"""A score can reach 0.98, even if calibration held nothing that the model detects."""
_CERTAIN_LOGIT = 9.0
"""Scores past 0.9999 are all alike,"""
_FAINT_LOGIT = 7.0
"""and so are those under a thousandth of what their channel reaches in most samples."""
_BOUNDED = 0.075
"""An input has hard limits if the average sample comes within this share of its range of them."""
_FINEST_STEP = 1e-20


class Recipe(Enum):
    """How a map's ranges follow from what calibration saw."""

    PLAIN = auto()  # one range, which holds everything
    WIDE = auto()  # twice that
    CLIPPED = auto()  # one range, that of the average sample
    AMPLE = auto()  # as PLAIN, but the few largest channels have ranges of their own
    ROOMY = auto()  # for each channel, twice what it held, and no less than most channels hold
    SNUG = auto()  # for each channel, what it held
    TIGHT = auto()  # for each channel, what it holds in most samples

    @property
    def per_channel(self) -> bool:
        return self not in (Recipe.PLAIN, Recipe.WIDE, Recipe.CLIPPED)

    @property
    def clipped(self) -> bool:
        return self in (Recipe.CLIPPED, Recipe.TIGHT)


_PEERS = {Recipe.AMPLE: 0.97, Recipe.ROOMY: 0.75}
"""Each channel has at least the range that is enough for this share of the channels."""


class Grid(NamedTuple):
    """real = step x (integer - zero_point) + offset. The arrays broadcast against the tensor."""

    step: np.ndarray
    offset: np.ndarray
    zero_point: int  # as for int8
    unsigned: bool = False

    @property
    def plain(self) -> bool:
        return self.step.size == 1 and not self.offset.any()

    def clip(self, real: np.ndarray) -> np.ndarray:
        ends = ((end - self.zero_point) * self.step + self.offset for end in (LOW, HIGH))
        return real.clip(*(end.astype(np.float32) for end in ends))

    def round(self, real: np.ndarray, copies: int = 1) -> np.ndarray:
        step, offset = (self.step / copies).astype(np.float32), self.offset.astype(np.float32)
        steps = (real - offset if offset.any() else real) / step
        ends = ((end - self.zero_point) * copies for end in (LOW, HIGH))
        np.rint(steps, out=steps).clip(*ends, out=steps)
        steps *= step
        return steps + offset if offset.any() else steps


def grid_of(given: Quantisation) -> Grid:
    unsigned = given.dtype == "uint8"
    return Grid(given.scale, np.zeros(()), given.zero_point.item() + LOW * unsigned, unsigned)


class Grids:
    """A grid for every stored tensor, by name. At first they are alike and mean nothing."""

    def __init__(self, maps: Maps) -> None:
        self._maps = maps
        self._steps, self._offsets = np.full(maps.channels, 2.0**-4), np.zeros(maps.channels)
        self._zero_points: dict[Map, tuple[int, bool]] = {}
        for family in maps.families.of(maps.rounded.values()):
            given = family[0].given or next(iter(maps.trained(family)), None)
            for member in family if given else ():
                self.set(member, grid_of(given))  # type: ignore[arg-type]

    def set(self, of: Map, grid: Grid) -> None:
        self._steps[of.numbers] = grid.step.astype(np.float32).ravel()
        self._offsets[of.numbers] = grid.offset.ravel()
        self._zero_points[of] = (grid.zero_point, grid.unsigned)

    def __getitem__(self, name: str) -> Grid:
        numbers = self._maps.numbers[name]
        zero_point = self._zero_points.get(self._maps.origins[name][0], (0, False))
        return Grid(compact(self._steps[numbers]), compact(self._offsets[numbers]), *zero_point)


class Fitter:
    """Makes grids from statistics and recipes."""

    def __init__(self, maps: Maps, model: FloatModel, statistics: Statistics) -> None:
        self._maps, self._model, self._statistics = maps, model, statistics

    def fit(self, recipes: Mapping[Map, Recipe], widened: Collection[Map]) -> Grids:
        grids, slack = Grids(self._maps), {}
        for member, grid in self.some(self._maps.rounded.values(), recipes).items():
            grids.set(member, grid)
        for of in self._maps.rounded.values():
            if of in widened and of.writer and of.writer.kind not in (Kind.WEIGHTED, Kind.TABLE):
                slack[of] = self._scatter(of, of.writer, grids)
                for member, grid in self.some([of], recipes, slack).items():
                    grids.set(member, grid)
        return grids

    def _scatter(self, of: Map, writer: Unit, grids: Grids) -> np.ndarray:
        """How far a copy may lie from the true value. Clipping that would bias the copies' mean."""
        halves = [grids[name].step / 2 for name in writer.inputs]
        if writer.kind is Kind.PRODUCT:
            sizes = self._statistics.reach.max(axis=0).clip(min=0)
            others = (sizes[self._maps.numbers[name]] for name in writer.inputs[::-1])
            halves = [half * size for half, size in zip(halves, others, strict=True)]
        scatter = np.abs(writer.affine.gain) * sum(halves)
        # The few channels whose steps are enormous must not coarsen the rest.
        return np.minimum(scatter, np.quantile(scatter, 0.9)).ravel()

    def some(
        self,
        wanted: Iterable[Map],
        recipes: Mapping[Map, Recipe],
        slack: Mapping[Map, np.ndarray] | None = None,
    ) -> dict[Map, Grid]:
        """Grids for these maps, and for those that they are joined to."""
        grids = {}
        for family in self._maps.families.of(wanted):
            chosen = {member: recipes.get(member, Recipe.PLAIN) for member in family}
            grids |= self._family(chosen, slack or {})
        return grids

    def _seen(self, of: Map, recipe: Recipe) -> np.ndarray:
        """Each channel's reach, with room for what other samples will hold."""
        statistics = self._statistics
        reach = statistics.reach[:, of.numbers]
        widest = reach.max(axis=1, keepdims=True)
        average, rare = (statistics.usual_reach(of, d, per_channel=False) for d in (0, _RARE))
        # Images reach the ends of their range in most samples, and never pass them.
        bounded = of.writer is None and (widest - average).max() <= _BOUNDED * widest.sum()
        margin = 0 if bounded else 1 / statistics.samples
        if not (bounded or recipe.clipped):
            loudest = reach == widest
            widest = np.maximum(widest, rare[:, :1])
            reach = reach if recipe.per_channel else np.where(loudest, widest, reach)
        if not recipe.per_channel:
            reach = np.minimum(reach, average) if recipe.clipped else reach
            reach = reach + np.abs(reach) * (margin + (recipe is Recipe.WIDE))
        else:
            usual = statistics.usual_reach(of, _RARE / (1 + recipe.clipped), per_channel=True)
            reach = usual if recipe.clipped else np.maximum(reach, usual)
            if recipe in _PEERS:
                peers = np.quantile(reach, _PEERS[recipe], axis=1, keepdims=True, method="lower")
                reach = np.maximum(reach + np.abs(reach), peers)
            values = statistics.samples * math.prod(of.shape) / of.channels
            reach = reach + reach.sum(axis=0) * margin + np.abs(reach).max(axis=0) * 2 / values
            reach = np.minimum(reach, widest + np.abs(widest) * margin)
        if of.scores and reach.sum(axis=0).max() > _SURE_LOGIT / 2:
            reach = np.maximum(reach, [[-np.inf], [_SURE_LOGIT]])
        if np.any(of.logits):
            peaks = np.minimum(statistics.usual_reach(of, 0, per_channel=True)[1], 0)
            useful = np.array(np.broadcast_arrays(_FAINT_LOGIT - peaks, _CERTAIN_LOGIT))
            trimmed = np.minimum(reach, useful)
            reach = np.where(of.logits & (trimmed.sum(axis=0) > 0), trimmed, reach)
        # A channel that its Relu has silenced so far may yet speak.
        low, high = of.bounds
        greatest = np.maximum(reach[1], low + reach.sum(axis=0) / 8 * recipe.per_channel)
        return np.clip([-reach[0], greatest], low, high) * [[-1], [1]]

    def _curve(self, source: Map, recipe: Recipe) -> tuple[np.ndarray, np.ndarray]:
        """Points (256, channels) across a map's range, and its table's values there."""
        assert source.table
        reach = self._seen(source, recipe)
        points = np.linspace(-reach[0], reach[1], HIGH - LOW + 1)
        shape = source.spread(points[0]).shape[1:]
        values = self._model.function(source.table, points.reshape(-1, *shape))
        return points, values.reshape(len(points), -1)

    def _reach(self, of: Map, recipe: Recipe) -> np.ndarray:
        """The same, less what a table after it ignores, or as a table before it makes it."""
        reach = self._seen(of, recipe)
        looked_up = of.writer and of.writer.kind is Kind.TABLE and of.writer.inputs[0]
        source = self._maps.rounded.get(looked_up) if looked_up else None
        if of.table and of.axis is not None:
            points, values = self._curve(of, recipe)
            if np.isfinite(values).all():
                span = np.ptp(values, axis=0 if recipe.per_channel else None)
                moved = [np.abs(v - v[0]) > span * _FLAT for v in (values, values[::-1])]
                first, last = (np.maximum(m.argmax(axis=0) - 1, 0) for m in moved)
                channels = np.arange(of.channels)
                reach = np.array([-points[first, channels], points[-1 - last, channels]])
                if not recipe.per_channel and (live := moved[0].any(axis=0)).any():
                    # A channel that lies wholly in a flat part needs no range of its own.
                    kept = np.clip(points[0], -reach[0, live].max(), reach[1, live].max())
                    ends = self._model.function(of.table, of.spread(kept)).ravel()
                    idle = ~live & (np.abs(ends - values[0]) <= span * _FLAT)
                    reach = np.where(idle, [-kept, kept], reach)
        elif source and source.table is of.writer and of.axis is not None:
            values = self._curve(source, recipe)[1]
            bounding = Recipe.PLAIN if recipe.per_channel else recipe
            widest = self._seen(of, bounding).max(axis=1, keepdims=True)
            reach = np.fmin([-values.min(axis=0), values.max(axis=0)], widest)
        return reach

    def _sharing(self, of: Map, reach: np.ndarray, recipe: Recipe) -> np.ndarray:
        """Beside a table, channels have only a few ranges, since each needs a table of its own."""
        for unit in (of.writer, *of.readers):
            if unit and unit.kind is Kind.TABLE:
                source, target = (self._maps.rounded.get(n) for n in unit.inputs + unit.outputs)
                paired = source and target and source.table and source.channels == target.channels
                sides = [source, target] if paired else [of]
                reaches = np.array([self._reach(side, recipe) for side in sides if side])
                return sharing.shared(reach, sharing.alike(reaches))
        return reach

    def _family(
        self, recipes: dict[Map, Recipe], slack: Mapping[Map, np.ndarray]
    ) -> dict[Map, Grid]:
        family = list(recipes)
        uniform = any(member.uniform for member in family)
        anchored = any(member.anchored for member in family)
        reaches: dict[Map, np.ndarray] = {}
        free = set()
        for member, recipe in recipes.items():
            low, high = member.bounds
            # The core clips all channels at the same integers, which then must be its limits.
            saturates = not anchored or (low in (0, -np.inf) and (low == 0 or high == np.inf))
            apart = recipe.per_channel and saturates and not uniform
            reach = self._reach(member, recipe if apart == recipe.per_channel else Recipe.PLAIN)
            reach = np.minimum(reach + slack.get(member, 0), [[-low], [high]])
            widest = reach.max(axis=1, keepdims=True)
            reaches[member] = self._sharing(member, reach, recipe) if apart else widest
            if apart and not anchored:
                free.add(member)
        widest = np.hstack(list(reaches.values())).max(axis=1, keepdims=True)
        if given := family[0].given or self._trained(family, widest):
            return dict.fromkeys(family, grid_of(given))
        if uniform:
            reaches = dict.fromkeys(family, np.asarray(widest))
        held = [reach.clip(min=0) for member, reach in reaches.items() if member not in free]
        zero_point = _zero_point(np.hstack(held)) if held else LOW
        grids = {}
        for member, reach in reaches.items():
            if member in free:
                step = _usable(reach.sum(axis=0) / (HIGH - LOW), member, zero_point, reach)
                # A channel of one value may have been given more range than its bounds allow.
                least = np.minimum(-reach[0], member.bounds[1] - step * (HIGH - LOW))
                offset = least + step * (zero_point - LOW)
            else:
                step = _steps(reach.clip(min=0), np.array(zero_point))
                step = _usable(step, member, zero_point, reach)
                offset = np.zeros(1)
            grids[member] = Grid(member.spread(step), member.spread(offset), zero_point)
        return grids

    def _trained(self, family: list[Map], reach: np.ndarray) -> Quantisation | None:
        """The model's own scale, unless another reader needs values that this would clip."""
        trained = self._maps.trained(family)
        if not trained:
            return None
        given = trained[0]
        alone = len(trained) == 1 and all(
            not member.readers and all(u and u.kind is Kind.QUANTISE for u in member.outside)
            for member in family
        )
        held = given.scale * np.array([given.zero_point - given.low, given.high - given.zero_point])
        margin = 1.05 + 1 / self._statistics.samples
        return given if alone or (reach.ravel() <= held * margin).all() else None


def _steps(reach: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    """The finest steps that cover a reach. The last half step at either end is rounded inwards."""
    below, above = np.maximum(zero_point - LOW, 0.5), np.maximum(HIGH - zero_point, 0.5)
    return np.maximum(reach[0] / below, reach[1] / above)


def _zero_point(reach: np.ndarray) -> int:
    """The one that costs the channels the fewest bits."""
    reach = reach[:, reach.any(axis=0)]
    steps = _steps(reach, np.arange(LOW, HIGH + 1)[:, None])
    return LOW + int(np.log(steps).sum(axis=1).argmin())


def _usable(step: np.ndarray, of: Map, zero_point: int, reach: np.ndarray) -> np.ndarray:
    """With a step for channels that never varied, and none that reaches past an upper bound."""
    fallback = step.max() if step.max() > _FINEST_STEP else max(np.abs(reach).max(), 1) / HIGH
    step = np.where(
        step > np.maximum(np.abs(reach).max(axis=0) * 1e-7, _FINEST_STEP), step, fallback
    )
    low, high = of.bounds
    if step.size > 1 and high > low:
        step = np.minimum(step, (high - low) / (HIGH - zero_point if of.anchored else HIGH - LOW))
    return step
