"""`fs.plot`. Matplotlib is imported only when it is called."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fluidshard.fields import box_of, overlap, relative, slabs, slices, squeezed
from fluidshard.io import directory
from fluidshard.io.quantities import Index, Source, variable_names, variables
from fluidshard.io.reader import Stored
from fluidshard.parallel import scope
from fluidshard.state import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(
    data: Any,
    field: str | Sequence[str] | None = None,
    *,
    movie: str | os.PathLike[str] | None = None,
    **options: Any,
) -> "Figure":
    """A picture of one field or several: lines in 1D, maps in 2D, slices or projections in 3D.

    Args:
        data: A state, a snapshot, a checkpoint, a history, or a run or its path, of which the
            latest time is shown. If a state is spread over processes, all of them must call this,
            and only the first one's figure writes a file when it is saved.
        field: rho (the default), p, vx, vy, vz, Bx, By, Bz, speed, B, temperature, mach,
            vorticity, current or beta; or a list of these, for a panel each. For a history,
            columns.
        movie: A .gif, or with ffmpeg an .mp4, to write a run's snapshots to, at `fps`.
        x, y, z: Cut at this coordinate. A 3D grid is cut through the middle of z by default.
        project: An axis to integrate along.
        field_lines: Draw the magnetic field over a map.
        log: A logarithmic scale; by default where rho, p, temperature or beta spans 300 times.
        cmap, vmin, vmax: As in Matplotlib.
        title: Goes before the time.
        ax: Matplotlib axes to draw in, rather than a new figure.
    """
    from fluidshard.io import drawing
    from fluidshard.io.movie import draw_history, write_movie

    if isinstance(data, str | os.PathLike):
        data = directory.open(data)
    if movie is not None:
        frames = data.snapshots if isinstance(data, directory.Run) else data
        if not isinstance(frames, Sequence):
            raise ValueError("a movie is made of a run, or of a sequence of snapshots")
        if scope.rank() == 0:
            return write_movie(frames, Path(movie).expanduser(), field, **options)
        options.pop("fps", None)
    if isinstance(data, directory.History):
        return draw_history(data, field, **options)
    if isinstance(data, directory.Run):
        data = data.latest()
    elif isinstance(data, Sequence) and data:
        data = data[-1]
    if not isinstance(data, State | Stored):
        raise TypeError(f"only a state or stored output can be plotted, not {type(data).__name__}")
    figure = drawing.draw(
        source_of(data) if isinstance(data, State) else data.source(), field, **options
    )
    if isinstance(data, State) and data.domain.backend.process and options.get("ax") is None:
        figure.savefig = lambda *_, **__: None  # type: ignore[method-assign]
    return figure


def source_of(state: State) -> Source:
    host, grid = state.host(), state.grid

    def read(name: str, index: Index) -> Any:
        """Only the cells that are asked for are worked out, and go between processes."""
        wanted = box_of(index, grid)
        mine = (part for box in host.boxes if all(part := overlap(box, wanted)))
        parts = (
            (slab, variables(host.gas(slab))[name].copy()) for part in mine for slab in slabs(part)
        )
        values = np.empty([len(r) for r in wanted], state.dtype)
        for slab, array in state.domain.collect(parts):
            values[slices(relative(slab, wanted))] = array
        return squeezed(values, grid)

    names, periodic = variable_names(state.physics), state.domain.layout.periodic
    return Source(grid, periodic, host.time, float(host.physics.index), names, read)
