"""`fs.pdf`."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluidshard.analysis.cells import Cells, cells_of
from fluidshard.grid import whole_number
from fluidshard.io.quantities import Region, quantity
from fluidshard.io.statistics import PDF
from fluidshard.parallel.backend import Backend


def pdf(
    data: Any,
    field: str = "rho",
    *,
    weight: str = "volume",
    bins: int = 64,
    range: Sequence[float] | None = None,
    log: bool | None = None,
    parallel: Backend | None = None,
) -> PDF:
    """The probability density of a field's values.

    Args:
        data: A state, a snapshot, a checkpoint, or a run or its path, of which the latest time is
            taken. If a state is spread over processes, all must call this, and all get the result.
        field: Any field of `plot`, or a passive scalar's name.
        weight: "volume" or "mass".
        bins: How many.
        range: The lowest and the highest value; by default those on the grid.
        log: Take the PDF of log10 of the field. By default for rho, p, temperature and beta.
        parallel: A backend to spread a file over. By default this process works alone.
    """
    cells = cells_of(data, parallel)
    options: dict[str, Any] = {"weight": weight, "bins": bins, "range": range, "log": log}
    return Histogram(cells.source.names, field, **options).of(cells)


class Histogram:
    """The checked options of `pdf`, for a gas that has these `variables`."""

    def __init__(
        self,
        variables: Sequence[str],
        field: str = "rho",
        *,
        weight: str = "volume",
        bins: int = 64,
        range: Sequence[float] | None = None,
        log: bool | None = None,
    ) -> None:
        self.what, self.weight = quantity(field, variables), weight
        self.bins = whole_number(bins, "bins", 1)
        if weight not in ("volume", "mass"):
            raise ValueError(f'weight must be "volume" or "mass", not {weight!r}')
        if log not in (None, True, False):
            raise ValueError(f"log must be True, False or None, not {log!r}")
        self.log = self.what.never_zero if log is None else bool(log)
        self.range = None if range is None else np.asarray(range)
        if (ends := self.range) is not None:
            if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not np.isfinite(ends).all():
                raise ValueError(f"range must be two finite numbers, not {range!r}")
            if not (0 if self.log else -np.inf) < ends[0] < ends[1]:
                positive = ", and be positive unless log=False" * self.log
                raise ValueError(f"range={range!r} must rise{positive}")

    def compute(self, region: Region) -> np.ndarray:
        """The values, and their weights."""
        values = self.what.compute(region)
        return np.stack([values, region["rho"] if self.weight == "mass" else np.ones_like(values)])

    def of(self, cells: Cells) -> PDF:
        low, high = self._extremes(cells) if self.range is None else self.range.astype(float)
        spaced: Any = np.geomspace if self.log else np.linspace
        edges = spaced(low, high, self.bins + 1)
        steps = self._scaled(edges)
        # The highest bin includes its upper edge.
        borders, middle = np.append(edges[:-1], np.nextafter(high, np.inf)), steps.mean()
        counts, moments, parts = np.zeros(self.bins + 2), np.zeros(3), self._values(cells)
        with cells.domain.together():
            for values, weights in parts:
                if np.isnan(values).any():
                    raise ValueError(f"{self.what.name} is NaN in some cells, so it has no PDF")
                counts += np.bincount(borders.searchsorted(values, "right"), weights, len(counts))
                usable = self._usable(values)
                offsets, weights = self._scaled(values[usable]) - middle, weights[usable]
                moments += [weights.sum(), (weights * offsets).sum(), (weights * offsets**2).sum()]
        counts, moments = (np.sum(cells.domain.collect([a]), 0) for a in (counts, moments))
        shares = counts / counts.sum()
        shift, square = moments[1:] / moments[0] if moments[0] else (math.nan, math.nan)
        return PDF(
            self.what.name,
            self.what.label,
            self.weight,
            self.log,
            edges,
            shares[1:-1] / np.diff(steps),
            below=float(shares[0]),
            above=float(shares[-1]),
            mean=float(middle + shift),
            std=float(np.sqrt(np.maximum(square - shift**2, 0))),
            **cells.stamp,
        )

    def _values(self, cells: Cells) -> Iterator[np.ndarray]:
        return (values.reshape(2, -1) for *_, values in cells.parts(self.compute))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.log10(values) if self.log else values

    def _usable(self, values: np.ndarray) -> np.ndarray:
        return np.isfinite(values) & (values > (0 if self.log else -np.inf))

    def _extremes(self, cells: Cells) -> tuple[float, float]:
        """Moved apart if the field is uniform, so that the bins have a width."""
        ends, parts = [], self._values(cells)
        with cells.domain.together():
            for values, _ in parts:
                if (values := values[self._usable(values)]).size:
                    ends += [values.min(), values.max()]
        everyone = cells.domain.collect([min(ends), max(ends)] if ends else []) or [1.0]
        low, high = float(min(everyone)), float(max(everyone))
        if high - low > 1e-13 * self.bins * max(-low, high):
            return low, high
        margin = abs(high) / 2 or 0.5
        return low - margin, high + margin
