"""Lines and maps of the gas."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from fluidshard.grid import AXES
from fluidshard.io.quantities import Quantity, Region, Source, listed, quantity

_LOG_RANGE = 300
_SLAB = 4_000_000  # cells that a projection reads at a time


class View:
    """The line or plane that is shown of a source."""

    def __init__(self, source: Source, cuts: Mapping[str, Any], project: str | None) -> None:
        self.source, grid = source, source.grid
        self.along = None if project is None else self._axis(project)
        at = {self._axis(name): value for name, value in cuts.items() if value is not None}
        if self.along in at:
            raise ValueError(f"cannot both cut and project along {project}")
        self.axes = [axis for axis in grid.axes if axis not in at and axis != self.along]
        if len(self.axes) == 3:
            at[self.axes.pop()] = (grid.lower[2] + grid.upper[2]) / 2
        if not self.axes:
            raise ValueError("these cuts leave a single point; leave one axis free")
        self.index, self.captions = [slice(None)] * grid.ndim, [f"$t$ = {source.time:.4g}"]
        if grid.ndim == 3:  # a stored slice says where it was cut
            at = {a: grid.centers[a][0] for a in range(3) if a not in (*grid.axes, self.along)} | at
        for axis, value in sorted(at.items()):
            cell = grid.cell_at(axis, value)
            self.index[axis] = slice(cell, cell + 1)
            self.captions.append(f"${AXES[axis]}$ = {grid.centers[axis][cell]:.4g}")
        if self.along is not None:
            self.captions.append(f"integrated along ${AXES[self.along]}$")

    def _axis(self, name: str) -> int:
        names = list(AXES[: self.source.grid.ndim])
        if str(name).lower() not in names:
            raise ValueError(f"there is no axis {name!r}; this grid's axes are {names}")
        return names.index(name.lower())

    def values(self, what: Quantity) -> np.ndarray:
        grid, parts = self.source.grid, [tuple(self.index)]
        if (along := self.along) is not None:
            step = max(1, _SLAB * grid.cells[along] // grid.size)
            slabs = (slice(i, i + step) for i in range(0, grid.cells[along], step))
            parts = [(*self.index[:along], slab, *self.index[along + 1 :]) for slab in slabs]
        with np.errstate(all="ignore"):
            arrays = (what.compute(Region(self.source, part)) for part in parts)
            values = (
                next(arrays)
                if along is None
                else sum(a.sum(along) * grid.spacing[along] for a in arrays)
            )
        return np.reshape(values, [grid.cells[axis] for axis in self.axes])


def draw(
    source: Source,
    field: str | Sequence[str] | None,
    *,
    x: float | None = None,
    y: float | None = None,
    z: float | None = None,
    project: str | None = None,
    field_lines: bool = False,
    log: bool | None = None,
    cmap: Any = None,
    vmin: float | None = None,
    vmax: float | None = None,
    title: str | None = None,
    ax: Any = None,
    span: Any = None,
    figure: Any = None,
) -> Figure:
    """`span` holds values that each panel's scale must cover, and `figure` is one to use again."""
    wanted = listed(source.names[0] if field is None else field, source.names)
    view = View(source, {"x": x, "y": y, "z": z}, project)
    if field_lines and len(view.axes) != 2:
        raise ValueError("field lines need a plane, but this view is a line")
    caption = ",  ".join([title, *view.captions] if title else view.captions)
    if ax is None:
        panels = new_panels(len(wanted), _proportions(view), figure)
        panels[0].figure.suptitle(caption)
    else:
        if len(panels := np.ravel(ax).tolist()) != len(wanted):
            raise ValueError(f"ax holds {len(panels)} panels for {len(wanted)} fields")
        panels[0].set_title(caption)
    for i, (panel, what) in enumerate(zip(panels, wanted, strict=True)):
        values = view.values(what)
        shown = values if span is None else span[i]
        scale = choose_scale(shown, log if what.never_zero else bool(log), vmin, vmax)
        panel.set_xlabel(f"${AXES[view.axes[0]]}$")
        if len(view.axes) == 1:
            if span is not None:
                panel.update_datalim([(0, scale.vmin), (0, scale.vmax)], updatex=False)
            _line(panel, view, what, values, logarithmic(scale), (vmin, vmax))
        else:
            _map(panel, view, what, values, scale, cmap)
        if field_lines:
            _field_lines(panel, view)
    root: Figure = panels[0].get_figure(root=True)
    return root


def extremes(source: Source, field: Any, project: str | None = None, **options: Any) -> Any:
    """For each field, as `draw` would show it: the least, least positive and greatest value."""
    view, rows = View(source, {axis: options.get(axis) for axis in AXES}, project), []
    for what in listed(source.names[0] if field is None else field, source.names):
        values = np.ma.masked_invalid(view.values(what))
        ends = values.min(), np.ma.masked_less_equal(values, 0).min(), values.max()
        rows.append([np.ma.filled(end, np.nan) for end in ends])
    return np.array(rows, float)


def logarithmic(scale: Normalize) -> bool:
    return isinstance(scale, LogNorm)


def new_panels(count: int, size: tuple[float, float], figure: Any = None) -> list[Any]:
    if not count:
        raise ValueError("there is no field to plot")
    columns = count if count < 4 else 2 if count == 4 else 3
    rows = math.ceil(count / columns)
    figure = figure or Figure(
        (columns * size[0], rows * size[1] + 0.3), dpi=150, layout="compressed"
    )
    return [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def choose_scale(
    values: np.ndarray, log: bool | None, vmin: float | None, vmax: float | None
) -> Normalize:
    """Logarithmic for a wide positive range, and centred on zero for values of both signs."""
    finite = values[np.isfinite(values) & (values > 0 if log else True)]
    if log and not finite.size:
        raise ValueError("a logarithmic scale needs positive values, and there are none")
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low < 0 < high:
        low, high = -max(-low, high), max(-low, high)
    low, high = low if vmin is None else vmin, high if vmax is None else vmax
    return (LogNorm if log or (log is None and 0 < low < high / _LOG_RANGE) else Normalize)(
        low, high
    )


def _aspect(view: View) -> float:
    """Height over width: true to scale, unless that would leave a sliver."""
    grid = view.source.grid
    width, height = (grid.upper[axis] - grid.lower[axis] for axis in view.axes)
    return float(np.clip(height / width, 1 / 8, 8))


def _proportions(view: View) -> tuple[float, float]:
    if len(view.axes) == 1:
        return 5.0, 3.2
    root = math.sqrt(_aspect(view))
    return 3.8 / root + 1.6, 3.8 * root + 0.6


def _line(panel: Any, view: View, what: Quantity, values: Any, log: bool, limits: Any) -> None:
    grid, axis = view.source.grid, view.axes[0]
    panel.plot(grid.centers[axis], values, linewidth=1.3)
    panel.set(ylabel=what.label, xlim=(grid.lower[axis], grid.upper[axis]))
    panel.set_yscale("log" if log else "linear")
    panel.set_ylim(*limits, auto=None)
    panel.grid(alpha=0.25, linewidth=0.5)


def _map(panel: Any, view: View, what: Quantity, values: Any, scale: Any, cmap: Any) -> None:
    grid = view.source.grid
    extent = [bound[axis] for axis in view.axes for bound in (grid.lower, grid.upper)]
    cmap = cmap or ("RdBu_r" if scale.vmin < 0 < scale.vmax else what.colours)
    image = panel.imshow(values.T, cmap, scale, origin="lower", extent=extent, aspect="auto")
    panel.set_box_aspect(_aspect(view))
    panel.set_ylabel(f"${AXES[view.axes[1]]}$")
    panel.figure.colorbar(image, ax=panel, label=what.label)


def _field_lines(panel: Any, view: View) -> None:
    grid, limits = view.source.grid, panel.axis()
    first, second = (view.values(quantity(f"B{AXES[axis]}")) for axis in view.axes)
    x, y = (grid.centers[axis] for axis in view.axes)
    colour = "0.15" if panel.images[-1].cmap.name == "RdBu_r" else "white"
    if len(grid.axes) > 2:
        panel.streamplot(x, y, first.T, second.T, color=colour, linewidth=0.5, arrowsize=0.5)
    else:  # In 2D the lines are contours of the flux function, and crowd where the field is strong.
        along_y, along_x = (np.cumsum(b, a) - b / 2 for a, b in ((1, first), (0, second[:, :1])))
        dx, dy = (grid.spacing[axis] for axis in view.axes)
        flux = (along_y - along_y[:, :1]) * dy - along_x * dx
        panel.contour(
            x, y, flux.T, 24, colors=colour, linewidths=0.5, linestyles="solid", alpha=0.7
        )
    panel.axis(limits)
