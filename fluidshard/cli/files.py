"""`fluidshard plot` and `fluidshard info`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fluidshard import memory
from fluidshard.cli.common import console, picture_path, plain_errors, print_rows
from fluidshard.io import directory
from fluidshard.io.plot import plot as draw
from fluidshard.io.reader import DamagedFileError, Stored, open_file

_PATH = Argument(help="A run's directory, a snapshot or a checkpoint.")
_CUT = "Cut at this coordinate."


def plot(
    path: Annotated[Path, _PATH],
    fields: Annotated[list[str] | None, Argument(help="As in: rho mach beta.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The file to write.")] = None,
    snapshot: Annotated[int | None, Option(help="Its number; by default the latest time.")] = None,
    series: Annotated[str | None, Option(help="The name of a series of snapshots.")] = None,
    history: Annotated[bool, Option("--history", help="Plot columns of the history.")] = False,
    movie: Annotated[bool, Option("--movie", help="Make a movie of all snapshots.")] = False,
    x: Annotated[float | None, Option(help=_CUT)] = None,
    y: Annotated[float | None, Option(help=_CUT)] = None,
    z: Annotated[float | None, Option(help=_CUT)] = None,
    project: Annotated[str | None, Option(help="An axis to integrate along.")] = None,
    field_lines: Annotated[bool, Option("--field-lines", help="Draw the field's lines.")] = False,
    log: Annotated[bool | None, Option("--log/--linear", help="The scale.")] = None,
    cmap: Annotated[str | None, Option(help="A Matplotlib colour map.")] = None,
    vmin: Annotated[float | None, Option(help="The bottom of the scale.")] = None,
    vmax: Annotated[float | None, Option(help="The top of the scale.")] = None,
) -> None:
    """Draw stored output: a picture, the history, or a movie."""
    with plain_errors():
        data = directory.open(path)
        names = [name for given in fields or () for name in given.split(",") if name] or None
        movie = movie or (output is not None and output.suffix.lower() in (".gif", ".mp4"))
        if isinstance(data, Stored) and (history or movie or series or snapshot is not None):
            raise ValueError("--history, --movie, --series and --snapshot need a run's directory")
        output = output or Path(
            f"{data.path.name}{'-history' * history}.{'gif' if movie else 'png'}"
        )
        if history:
            draw(data.history, names, log=log).savefig(picture_path(output))
        else:
            data = _chosen(data, series, snapshot)
            view = {"x": x, "y": y, "z": z, "project": project, "field_lines": field_lines}
            options: dict[str, Any] = {**view, "log": log, "cmap": cmap, "vmin": vmin, "vmax": vmax}
            if movie:
                draw(data, names, movie=output, **options)
            else:
                draw(data, names, **options).savefig(picture_path(output))
    console().print(str(output), soft_wrap=True)


def _chosen(data: Any, series: str | None, number: int | None) -> Any:
    if series is None and number is None:
        return data
    if series is not None and series not in data.series:
        raise ValueError(
            f"there is no series {series!r}; there is {', '.join(data.series) or 'none'}"
        )
    snapshots = data.snapshots if series is None else data.series[series]
    if number is not None and not -len(snapshots) <= number < len(snapshots):
        raise ValueError(f"there is no snapshot {number}; there are {len(snapshots)}")
    return snapshots if number is None else snapshots[number]


def info(
    path: Annotated[Path, _PATH],
    verify: Annotated[bool, Option("--verify", help="Read everything, against checksums.")] = False,
) -> None:
    """Describe a run or a file."""
    with plain_errors():
        data = directory.open(path)
        rows = _file_rows(data) if isinstance(data, Stored) else _run_rows(data)
        for name, value in data.settings.items():
            rows.setdefault(name, str(value))
        print_rows(rows)
        if verify:
            paths = [data.path] if isinstance(data, Stored) else directory.output_paths(data.path)
            for file in (file for file in paths if file.suffix not in (".csv", ".json")):
                open_file(file).verify()
            console().print("all checksums match")


def _file_rows(file: Stored) -> dict[str, str]:
    kind, size = file.attributes["format"], memory.size(file.path.stat().st_size)
    return {
        "file": f"{kind}, version {file.attributes['format_version']}",
        "time": f"{file.time:.9g}, step {file.step}",
        "holds": f"{', '.join(file.names)} in {file.dtype}, {size}",
        "cells": str(list(file.grid.cells)),
        "written by": ", ".join(f"{name} {version}" for name, version in file.versions.items()),
    }


def _run_rows(run: directory.Run) -> dict[str, str]:
    def when(path: Path) -> str:
        try:
            file = open_file(path)
        except DamagedFileError:
            return f"{path.name} (damaged)"
        return f"time {file.time:.6g} (step {file.step})"

    history, size = run.history, sum(p.stat().st_size for p in directory.output_paths(run.path))
    return {
        "run": f"{run.path}, {memory.size(size)}",
        "checkpoints": ", ".join(map(when, run.checkpoints.paths)) or "none",
        **{
            f"{name} files": f"{len(files)}, from {when(files.paths[0])} to {when(files.paths[-1])}"
            for name, files in run.series.items()
        },
        "history": f"{len(history.step)} rows, to time {history.time[-1]:.6g}"
        if history
        else "none",
    }
