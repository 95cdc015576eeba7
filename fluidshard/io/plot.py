"""`fs.plot`. Matplotlib is imported only when it is called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidshard.grid import AXES
from fluidshard.io.quantities import Index, Source, variables
from fluidshard.state import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(data: State, field: str | Sequence[str] = "rho", **options: Any) -> "Figure":
    """A picture of one field or several: lines in 1D, maps in 2D, slices or projections in 3D.

    Args:
        data: A state. If it is spread over processes, all of them must call this, and only the
            first one's figure writes a file when it is saved.
        field: rho, p, vx, vy, vz, Bx, By, Bz, speed, B, temperature, mach, vorticity, current or
            beta; or a list of these, for a panel each.
        x, y, z: Cut at this coordinate. A 3D grid is cut through the middle of z by default.
        project: An axis to integrate along.
        field_lines: Draw the magnetic field over a map.
        log: A logarithmic scale; by default for positive values that span a factor of 300.
        cmap, vmin, vmax: As in Matplotlib.
        title: Goes before the time.
        ax: Matplotlib axes to draw in, rather than a new figure.
    """
    from fluidshard.io import drawing

    figure = drawing.draw(source_of(data), field, **options)
    if data.domain.backend.process and options.get("ax") is None:
        figure.savefig = lambda *_, **__: None  # type: ignore[method-assign]
    return figure


def source_of(data: State) -> Source:
    if not isinstance(data, State):
        raise TypeError(f"only a state can be plotted, not {type(data).__name__}")
    pieces = [(where, variables(gas)) for where, gas in data.local()]

    def read(name: str, index: Index) -> np.ndarray:
        """Only the cells that are asked for go between processes."""
        wanted = [range(n)[i] for n, i in zip(data.grid.cells, index, strict=True)]
        parts = []
        for where, arrays in pieces:
            both = [
                (max(w.start, r.start), min(w.stop, r.stop))
                for w, r in zip(where, wanted, strict=True)
            ]
            if all(start < stop for start, stop in both):
                parts.append((_within(both, wanted), arrays[name][_within(both, where)]))
        values = np.empty([len(r) for r in wanted], data.dtype)
        for each in data.domain.backend.share(parts):
            for place, part in each:
                values[place] = part
        return values

    names = ["rho", "p", *(v + a for v in "vB"[: 1 + data.physics.magnetic] for a in AXES)]
    gamma, periodic = float(data.physics.gamma), data.domain.layout.periodic
    return Source(data.grid, periodic, float(data.time), gamma, names, read)


def _within(bounds: Sequence[tuple[int, int]], box: Sequence[Any]) -> Index:
    return tuple(slice(a - r.start, b - r.start) for (a, b), r in zip(bounds, box, strict=True))
