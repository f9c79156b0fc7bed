"""From models and a device to the parameters of the fastest core."""

from abmspconv.explore.budget import Budget, make_budget
from abmspconv.explore.search import Design, Exploration, explore

__all__ = ["Budget", "Design", "Exploration", "explore", "make_budget"]
