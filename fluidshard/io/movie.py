"""Pictures of a whole run: its history, and movies of its snapshots."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fluidshard.io import drawing
from fluidshard.io.directory import History
from fluidshard.physics.repair import Repairs


def draw_history(
    history: History,
    columns: str | Sequence[str] | None,
    log: bool | None = None,
    title: str | None = None,
) -> Figure:
    if not history:
        raise ValueError("this run has no history")
    if columns is None:
        idle = [
            name
            for name in Repairs._fields
            if name in history and not np.nansum(abs(history[name]))
        ]
        hidden = ("step", "time", *idle)
        columns = [name for name in history if name not in hidden and "momentum_" not in name]
    elif isinstance(columns, str):
        columns = [columns] if columns in history else columns.split(",")
    known = {name.lower(): name for name in history} | {name: name for name in history}
    if unknown := [
        name for name in columns if name not in known and name.strip().lower() not in known
    ]:
        raise ValueError(f"the history has no {unknown[0]!r}; it has {', '.join(history)}")
    panels = drawing.new_panels(len(columns), (4.2, 2.8))
    for panel, given in zip(panels, columns, strict=True):
        name = known.get(given) or known[given.strip().lower()]
        values = history[name]
        panel.plot(history["time"], values, linewidth=1.3)
        panel.set_xlabel("$t$")
        panel.set_ylabel(name.replace("_", " "), parse_math=False)
        panel.set_yscale(
            "log"
            if drawing.logarithmic(drawing.choose_scale(values, log, None, None))
            else "linear"
        )
        if np.nanmax(values) - np.nanmin(values) < 1e-10 * abs(mean := np.nanmean(values)):
            panel.set_ylim(sorted([0.99 * mean, 1.01 * mean]))  # rather than magnify round-off
        panel.grid(alpha=0.25, linewidth=0.5)
    figure: Figure = panels[0].figure
    figure.suptitle(title or "")
    return figure


def write_movie(
    frames: Sequence[Any], path: Path, field: Any, fps: Any = 12, **options: Any
) -> Figure:
    """A frame for each snapshot, all on one scale. Returns the last."""
    from matplotlib import animation

    if not frames:
        raise ValueError("a movie needs snapshots, and this run has none")
    if path.suffix.lower() == ".gif":
        writer: Any = animation.PillowWriter(fps)
    elif animation.FFMpegWriter.isAvailable():
        writer = animation.FFMpegWriter(fps)
    else:
        raise ValueError(f"{path.name} needs the program ffmpeg; install it, or write a .gif")
    if not fps > 0:
        raise ValueError(f"fps must be above 0, not {fps}")
    extremes = np.concatenate(
        [drawing.extremes(frame.source(), field, **options) for frame in frames], 1
    )
    figure = drawing.draw(frames[0].source(), field, span=extremes, **options)
    with writer.saving(figure, path.absolute(), dpi=100):
        for frame in frames:
            figure.clear()
            drawing.draw(frame.source(), field, span=extremes, figure=figure, **options)
            writer.grab_frame()
    return figure
