"""The grid, and the coordinates that users' functions are evaluated at."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

AXES = "xyz"


def whole_number(value: Any, name: str, least: int) -> int:
    """`value` as an int, whether it came as 100, 1e2 or a NumPy number."""
    array = np.asarray(value)
    if (
        array.ndim
        or array.dtype.kind not in "iuf"
        or not float(array).is_integer()
        or array < least
    ):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(array)


@dataclass(frozen=True, init=False)
class Grid:
    """A box of equal cells in one to three dimensions.

    `lower` and `upper` are one number for all axes, or one per axis. Nothing varies along an axis
    of one cell, so it costs nothing and has no boundaries.
    """

    cells: tuple[int, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]

    def __init__(self, cells: int | Sequence[int], lower: Any = 0.0, upper: Any = 1.0) -> None:
        counts = tuple(whole_number(n, "cells", 1) for n in np.atleast_1d(cells).tolist())
        if not 1 <= len(counts) <= 3:
            raise ValueError(f"a grid has 1 to 3 axes, but cells={cells!r} gives {len(counts)}")
        if max(counts) == 1 or max(counts) >= 2**31 - 1024:
            raise ValueError(f"the longest axis must have 2 to 2³¹ - 1025 cells; cells={cells!r}")
        object.__setattr__(self, "cells", counts)
        for name, given in (("lower", lower), ("upper", upper)):
            bounds = np.asarray(given, float)
            if bounds.shape not in ((), (len(counts),)) or not np.isfinite(bounds).all():
                raise ValueError(
                    f"{name} must be a finite number, or one for each of the {len(counts)} axes, "
                    f"not {given!r}"
                )
            object.__setattr__(self, name, tuple(np.broadcast_to(bounds, len(counts)).tolist()))
        for axis, low, high in zip(AXES, self.lower, self.upper, strict=False):
            if not low < high:
                raise ValueError(f"upper must exceed lower, but {axis} runs from {low} to {high}")

    @property
    def ndim(self) -> int:
        return len(self.cells)

    @property
    def size(self) -> int:
        """The number of cells."""
        return math.prod(self.cells)

    @property
    def spacing(self) -> tuple[float, ...]:
        """The width of a cell along each axis."""
        bounds = zip(self.lower, self.upper, self.cells, strict=True)
        return tuple((high - low) / n for low, high, n in bounds)

    @property
    def centers(self) -> tuple[np.ndarray, ...]:
        """The coordinates of the cell centres along each axis."""
        return tuple(self.position(a, np.arange(n) + 0.5) for a, n in enumerate(self.cells))

    @property
    def edges(self) -> tuple[np.ndarray, ...]:
        """The coordinates of the faces along each axis."""
        return tuple(self.position(a, np.arange(n + 1)) for a, n in enumerate(self.cells))

    @property
    def shape(self) -> tuple[int, ...]:
        """Cells along all three axes."""
        return self.cells + (1,) * (3 - self.ndim)

    @functools.cached_property
    def axes(self) -> tuple[int, ...]:
        """The axes of more than one cell."""
        return tuple(axis for axis, n in enumerate(self.cells) if n > 1)

    def cell_at(self, axis: int, coordinate: float) -> int:
        """The index of the cell that holds a coordinate."""
        if axis >= self.ndim:
            raise ValueError(f"there is no axis {AXES[axis]} on a grid of {self.cells} cells")
        low, high, n = self.lower[axis], self.upper[axis], self.cells[axis]
        if not low <= coordinate <= high:
            raise ValueError(f"{AXES[axis]}={coordinate} is outside the grid, {low} to {high}")
        return min(int((coordinate - low) / (high - low) * n), n - 1)

    def position(self, axis: int, cells: Any) -> Any:
        """The coordinate `cells` from the lower side; exactly odd in a box centred on 0."""
        n = self.cells[axis]
        return (self.lower[axis] * (n - cells) + self.upper[axis] * cells) / n


class Points:
    """Where and when a function is evaluated: `x`, `y` and `z` broadcast, and `t` is the time.

    The coordinates are float64 NumPy arrays. Those of absent axes are 0.
    """

    def __init__(
        self, grid: Grid, half_cells: Sequence[np.ndarray], periodic: Sequence[bool], t: Any = 0.0
    ) -> None:
        mesh = np.ix_(*half_cells[: grid.ndim])
        coordinates = [grid.position(axis, half / 2) for axis, half in enumerate(mesh)]
        self.x, self.y, self.z = coordinates + [np.zeros((1,) * grid.ndim)] * (3 - grid.ndim)
        self.t = t
        self._labels = [
            half % (2 * n) if wraps else half
            for half, n, wraps in zip(mesh, grid.cells, periodic, strict=False)
        ]

    @classmethod
    def centres(cls, grid: Grid, box: Sequence[range], t: float) -> "Points":
        return cls(grid, [2 * np.array(cells) + 1 for cells in box], [False] * 3, t)

    def noise(self, seed: int) -> np.ndarray:
        """Values uniform in [-1, 1) that depend on the seed and the point, and on nothing else."""
        values: np.ndarray = noise(seed, self._labels)
        return values


def noise(seed: int, labels: Sequence[Any]) -> Any:
    """From the place of each point along each axis, in half cells. NumPy's arrays or JAX's."""
    bits = scramble(np.array([operator.index(seed) % 2**64], np.uint64))
    for label in labels:
        bits = scramble(label.astype(np.uint64) + bits)
    return (bits >> np.uint64(11)).astype(float) * 2.0**-52 - 1


def scramble(bits: np.ndarray) -> np.ndarray:
    """SplitMix64 (Steele, Lea & Flood 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits
