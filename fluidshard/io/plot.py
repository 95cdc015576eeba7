"""`fs.plot`. Matplotlib is imported only when it is called."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fluidshard.io.quantities import Source, variables
from fluidshard.state import State

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(data: State, field: str | Sequence[str] = "rho", **options: Any) -> "Figure":
    """A picture of one field or several: lines in 1D, maps in 2D, slices or projections in 3D.

    Args:
        data: A state. If it is spread over processes, all of them must call this.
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

    return drawing.draw(source_of(data), field, **options)


def source_of(data: State) -> Source:
    if not isinstance(data, State):
        raise TypeError(f"only a state can be plotted, not {type(data).__name__}")
    arrays = variables(data.gather())
    return Source(
        data.grid,
        data.domain.layout.periodic,
        float(data.time),
        float(data.physics.gamma),
        list(arrays),
        lambda name, index: arrays[name][index],
    )
