"""A study as pictures. Importing this imports Matplotlib."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from fluidshard.studies import tables
from fluidshard.studies.projection import Record
from fluidshard.studies.results import DIFFERS

_MARKERS = "osD^v<>"
_GUIDE: dict[str, Any] = {"color": "0.55", "linestyle": ":", "linewidth": 1.1, "zorder": 1}


def measured(report: Record) -> Figure:
    """For each kind of scaling, the rate above the efficiency."""
    done = tables.runs(report)
    caption = f"Measured on {tables.setting(report)}. Medians of warmed-up steps, with their range."
    caption += " Compilation and start-up are left out."
    figure, panels = _sheet(report["series"], report["title"], caption, done, "{} scaling")
    for series, style in _styled(report["series"]):
        points = [point for point in series["points"] if point["status"] == "ok"]
        if not points:
            continue
        above, below = panels[series["kind"]]
        workers, rates, shares = _columns(points, "workers", "rate", "efficiency")
        above.plot(workers, rates / shares / 1e6, **_GUIDE)
        above.plot([], [], label=tables.heading(series), **style)
        for panel, values in ((above, rates / 1e6), (below, shares)):
            panel.plot(workers, values, color=style["color"])
            for point, value in zip(points, values, strict=True):
                ends = value * point["seconds"]["step"] / np.array(point["repeats"])
                panel.vlines(point["workers"], ends.min(), ends.max(), style["color"], linewidth=1)
                face = "white" if point["crowded"] else style["color"]
                panel.plot(point["workers"], value, markerfacecolor=face, **style)
                if point["answer"] == DIFFERS:
                    panel.plot(point["workers"], value, "rx", markersize=13)
    for above, _ in panels.values():
        above.plot([], [], label="ideal", **_GUIDE)
        if any(run["crowded"] for run in done):
            above.plot([], [], "ko", markerfacecolor="white", label=tables.CROWDED)
        if any(run["answer"] == DIFFERS for run in done):
            above.plot([], [], "rx", label="the answer differs")
    return _finished(figure, panels, sorted({run["workers"] for run in done}))


def projected(report: Record) -> Figure:
    """The same for the projection, with the measured points that check it."""
    projection = report["projection"]
    caption = f"Lines are a projection, not a measurement. It assumes {projection['network']}, "
    caption += f"and the cost per cell of each first point, on {tables.setting(report)}. "
    caption += tables.check(projection)
    curves, title = projection["curves"], f"Projection: {report['title']}"
    figure, panels = _sheet(curves, title, caption, tables.runs(report), "Projected {} scaling")
    for curve, style in _styled(curves):
        (above, below), points, color = panels[curve["kind"]], curve["points"], style["color"]
        workers, rates, shares, saved = _columns(
            points, "workers", "rate", "efficiency", "overlap_saves"
        )
        above.plot(workers, rates / shares / 1e6, **_GUIDE)
        above.plot(workers, rates / 1e6, "--", color=color, label=tables.heading(curve))
        below.plot(workers, shares, "--", color=color)
        below.fill_between(workers, shares, shares / (1 - saved), color=color, alpha=0.2, lw=0)
        ratios = [p["seconds"]["step"] / (p["measured_step"] or math.nan) for p in points]
        for panel, values in ((above, rates / 1e6), (below, shares)):
            panel.plot(workers, values * ratios, linestyle="", **style)
    for above, below in panels.values():
        above.plot([], [], "ko", label="measured")
        above.plot([], [], label="ideal", **_GUIDE)
        below.fill_between([], [], color="0.8", label="gain if halo exchange were overlapped")
        below.legend(frameon=False, fontsize="small", loc="lower left")
    counts = sorted({point["workers"] for curve in curves for point in curve["points"]})
    return _finished(figure, panels, counts)


def _columns(points: Sequence[Record], *names: str) -> list[np.ndarray]:
    return [np.array([point[name] for point in points]) for name in names]


def _styled(curves: Sequence[Record]) -> list[tuple[Record, dict[str, Any]]]:
    """A backend and a grid look the same in every panel."""
    keys = [(curve["label"], tuple(curve["cells"])) for curve in curves]
    numbers = map(list(dict.fromkeys(keys)).index, keys)
    styles = ({"color": f"C{n}", "marker": _MARKERS[n % len(_MARKERS)]} for n in numbers)
    return list(zip(curves, styles, strict=True))


def _sheet(
    curves: Sequence[Record], title: str, caption: str, runs: Sequence[Record], heading: str
) -> tuple[Figure, dict[str, Any]]:
    kinds = list(dict.fromkeys(curve["kind"] for curve in curves))
    width = 1.2 + 4.2 * len(kinds)
    figure = Figure((width, 6.2), dpi=200, layout="constrained")
    grid = figure.subplots(2, len(kinds), sharex=True, squeeze=False, height_ratios=(3, 2))
    figure.suptitle(textwrap.fill(title, int(10 * width)), parse_math=False)
    figure.supxlabel(textwrap.fill(caption, int(15 * width)), fontsize="small", color="0.3")
    ranks = {run["backend"] == "mpi" for run in runs}
    names = ["devices"] * (False in ranks) + ["MPI ranks"] * (True in ranks)
    for kind, (above, below) in zip(kinds, grid.T, strict=True):
        above.set(title=heading.format(kind).capitalize(), yscale="log")
        below.set_xlabel(" or ".join(names) if runs[0]["platform"] == "cpu" else "GPUs")
    grid[0, 0].set_ylabel("million cell updates per second")
    grid[1, 0].set_ylabel("parallel efficiency")
    return figure, dict(zip(kinds, grid.T, strict=True))


def _finished(figure: Figure, panels: dict[str, Any], counts: Sequence[int]) -> Figure:
    ticks = counts[:: math.ceil(len(counts) / 8)]
    for above, below in panels.values():
        below.set_xscale("log", base=2)
        below.set_xticks(ticks, map(str, ticks))
        below.set_xticks([], minor=True)
        below.axhline(1, **_GUIDE)
        below.set_ylim(0, max(1.1, below.get_ylim()[1]))
        below.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        low, high = above.get_ylim()
        above.set_ylim(
            low / 1.1, high * (high / low) ** (0.08 * len(above.get_legend_handles_labels()[0]))
        )
        low, high = above.get_ylim()
        steps = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else range(1, 10)
        above.yaxis.set_major_locator(LogLocator(subs=tuple(steps)))
        above.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        above.yaxis.set_minor_formatter(NullFormatter())
        above.legend(frameon=False, fontsize="small", loc="upper left")
        for panel in (above, below):
            panel.grid(color="0.92")
            panel.set_axisbelow(True)
    return figure
