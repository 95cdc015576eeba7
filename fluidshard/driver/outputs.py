"""Snapshots and the history."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fluidshard import options
from fluidshard.driver.schedules import Every, schedule
from fluidshard.driver.statistics import Statistics, StatisticsSeries
from fluidshard.fields import Box, for_users
from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid, Points
from fluidshard.host import HostState
from fluidshard.io import directory as files
from fluidshard.io import format as layout
from fluidshard.io.quantities import stored_names
from fluidshard.io.reader import DamagedFileError, open_file
from fluidshard.model import Model
from fluidshard.physics.repair import Repairs

Integral = Callable[[Gas, Points], Any]
_COLUMNS = ["step", "time", "dt", "mass", "energy", "kinetic_energy", "magnetic_energy", "div_B"]
_COLUMNS += [f"momentum_{axis}" for axis in AXES] + list(Repairs._fields)


class Snapshots:
    """A series of snapshots.

    Args:
        when: An `Every`, or a list of times.
        fields: Any of rho, p, v and B, or components such as vx. By default all.
        dtype: "float32" or "float64". By default the model's.
        x, y, z: Keep only the layer of cells at this coordinate, for a cheap movie.
        name: Starts the names of the files, and tells several series apart.
    """

    def __init__(
        self,
        when: Any,
        *,
        fields: str | Sequence[str] | None = None,
        dtype: Any = None,
        x: float | None = None,
        y: float | None = None,
        z: float | None = None,
        name: str = files.MAIN_SERIES,
    ) -> None:
        self.name = files.series_name(name)
        self.when, self.fields = schedule(when, "snapshots"), fields
        self.dtype = None if dtype is None else options.precision(dtype)
        self.cuts = {axis: value for axis, value in enumerate((x, y, z)) if value is not None}


class Series:
    """Writes the files of one `Snapshots`."""

    def __init__(self, wanted: Snapshots, model: Model, directory: Path) -> None:
        self.when, self.name, self.directory = wanted.when, wanted.name, directory
        self.names = stored_names(wanted.fields, model.physics)
        self.dtype, self.box = wanted.dtype or model.dtype, _layers(model.grid, wanted.cuts)

    def write(self, host: HostState, number: int, records: Mapping[str, Any]) -> None:
        path = files.snapshot_path(self.directory, self.name, number)
        partial = layout.write_snapshot(host, path, self.box, self.names, self.dtype, records)
        host.domain.on_first(lambda: self._publish(partial, path, number))

    def _publish(self, partial: Path, path: Path, number: int) -> None:
        """A killed job may have got this far. Its file stays if it is the same."""
        if path.exists():
            if _same(partial, path):
                return partial.unlink()
            self.drop(number + 1)
        return layout.publish(partial, path)

    def drop(self, first: int) -> None:
        """Remove the files from a number on, once the run has taken another course than theirs."""
        files.drop_series(self.directory, self.name, first)


def _same(new: Path, old: Path) -> bool:
    try:
        first, second = open_file(new), open_file(old)
        second.verify()
    except DamagedFileError:
        return False
    return all(
        getattr(first, n) == getattr(second, n) for n in ("time", "step", "grid", "checksums")
    )


def _layers(grid: Grid, cuts: Mapping[int, float]) -> Box:
    box = [*map(range, grid.shape)]
    for axis, value in cuts.items():
        cell = grid.cell_at(axis, value)
        box[axis] = range(cell, cell + 1)
    if max(map(len, box)) == 1:
        raise ValueError("these snapshots are cut down to one cell; leave one axis free")
    return box


def all_series(given: Any, model: Model, directory: Path) -> list[Series | StatisticsSeries]:
    if given is None or given is False:
        return []
    several = isinstance(given, list | tuple) and any(
        isinstance(g, Snapshots | Statistics | Every) for g in given
    )
    wanted = [
        g if isinstance(g, Snapshots | Statistics) else Snapshots(g)
        for g in (given if several else [given])
    ]
    if len({series.name.lower() for series in wanted}) < len(wanted):
        raise ValueError("each series of snapshots needs a name= of its own")
    return [
        Series(series, model, directory)
        if isinstance(series, Snapshots)
        else StatisticsSeries(series, model, directory)
        for series in wanted
    ]


class HistoryFile:
    """Rows of totals, as text that can be read while it grows."""

    def __init__(self, directory: Path, integrals: Mapping[str, Integral] | None) -> None:
        self.path, self.integrals = directory / files.HISTORY, integrals or {}
        self.columns: list[str] = []
        if not isinstance(self.integrals, Mapping) or not all(
            map(callable, self.integrals.values())
        ):
            raise TypeError('integrals must be a dict of functions, as in {"name": f(gas, at)}')
        for name in self.integrals:
            if not isinstance(name, str) or not name.isprintable() or name in ("", *_COLUMNS):
                raise ValueError(
                    f"{name!r} cannot name an integral: it is taken, or is not one line"
                )

    def cut_back(self, step: int | None) -> None:
        """Drop the rows past `step`, or all of them: the run will write them again."""
        rows = files.history_rows(self.path)
        rows = [row for row in rows if step is not None and int(row["step"]) <= step]
        self.columns = list(rows[0]) if rows else []
        if self.path.exists():
            self._rewrite(rows)

    def add(self, host: HostState, dt: float) -> None:
        row = {"step": host.step, "time": host.time, "dt": dt, **host.totals(), **host.energies()}
        row |= {"div_B": host.div_B()} if host.physics.magnetic else {}
        row |= {name: float(value) for name, value in host.repairs._asdict().items()}
        if taken := row.keys() & self.integrals.keys():
            raise ValueError(f"{min(taken)!r} cannot name an integral: it names a scalar")
        if self.integrals:
            row |= zip(
                self.integrals, host.integrals(lambda box: self._sums(host, box)), strict=True
            )
        host.domain.on_first(lambda: self._append(row))

    def _sums(self, host: HostState, box: Box) -> list[float]:
        grid, sums = host.domain.grid, []
        # In physical units, a product of float32 values could underflow.
        gas = jax.tree.map(lambda values: values.astype(float), for_users(host.gas(box), grid))
        at = Points.centres(grid, box, host.time)
        for name, density in self.integrals.items():
            values = np.asarray(density(gas, at), float)
            if values.ndim != grid.ndim:
                raise ValueError(
                    f"the integral {name!r} must give a value for each cell, which is then summed "
                    f"over the volume; it gave shape {values.shape} for cells of {gas.rho.shape}"
                )
            sums.append(np.broadcast_to(values, gas.rho.shape).sum())
        return sums

    def _append(self, row: Mapping[str, Any]) -> None:
        if new := [name for name in row if name not in self.columns]:
            self.columns += new
            self._rewrite(files.history_rows(self.path))
        with layout.writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
            csv.DictWriter(file, self.columns, lineterminator="\n").writerow(row)

    def _rewrite(self, rows: Sequence[Mapping[str, Any]]) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        layout.write_text(self.path, text.getvalue())
