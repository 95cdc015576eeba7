"""What a standard problem consists of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import Grid, Points
from fluidshard.model import Model
from fluidshard.physics.boundaries import periodic
from fluidshard.physics.equations import Physics

Cells = int | Sequence[int] | None


@dataclass(frozen=True)
class Problem:
    """A set-up, with its usual end time and, if one is known, its solution `exact(at)`."""

    grid: Grid
    physics: Physics
    initial: Callable[[Points], Gas]
    until: float
    boundaries: Any = periodic
    exact: Callable[[Points], Gas] | None = None

    def model(self, **options: Any) -> Model:
        """The model, with any of `Model`'s keywords."""
        return Model(self.grid, self.physics, **{"boundaries": self.boundaries, **options})

    def solution(self, time: Any) -> Gas:
        """The exact solution at the cell centres."""
        if self.exact is None:
            raise ValueError("this problem has no exact solution")
        return self.exact(Points.centres(self.grid, [*map(range, self.grid.cells)], float(time)))


def box(cells: Cells, default: tuple[int, ...], lower: Any = 0.0, upper: Any = 1.0) -> Grid:
    """A problem's grid. One number sets the cells along x, and keeps the default's proportions.

    Along axes that the problem does not have, cells are as wide as along x.
    """
    usual = Grid(default, lower, upper)
    if cells is None:
        return usual
    counts = Grid(cells).cells
    if np.ndim(cells) == 0:
        counts = tuple(max(2, round(n * counts[0] / default[0])) for n in default)
    if len(counts) < usual.ndim:
        raise ValueError(f"this problem needs at least {usual.ndim} axes, but cells={cells}")
    half = [n * (usual.upper[0] - usual.lower[0]) / counts[0] / 2 for n in counts[usual.ndim :]]
    return Grid(counts, [*usual.lower, *(-h for h in half)], [*usual.upper, *half])
