"""Writing the HDF5 files of docs/format.md, in parallel and with the ordinary h5py.

The first process lays a file out with unwritten, contiguous datasets. Every process then writes
its own values at their offsets. The file takes its name only once it is whole and on disk.
"""

import contextlib
import json
import math
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import jax
import numpy as np

from fluidshard.domain import Domain
from fluidshard.fields import Box, overlap, slabs
from fluidshard.grid import Grid
from fluidshard.host import HostState
from fluidshard.io.checksum import MODULUS, checksum
from fluidshard.io.quantities import variables

VERSION = 1
# What a file that leaves these settings out means by it.
ABSENT: dict[str, Any] = {
    "sound_speed": None,
    "scalars": [],
    "sources": {},
    "boundary_functions": {},
}
PARTIAL = ".partial-"  # starts the name of a file that is being written
CELL_DATA = "VTKHDF/CellData/"
_WRITE_CELLS = 250_000  # in one call

Slab = tuple[Sequence[int], np.ndarray]  # the index of its corner, and its values


class Dataset(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    attributes: Mapping[str, Any] = {}


def write_checkpoint(host: HostState, path: Path, records: Mapping[str, Any]) -> None:
    """The stored fields as they are, so that a run goes on with the same bits."""
    domain, fields = host.domain, host.physics.fields
    kept = {"repairs": host.repairs._asdict(), "memory": host.memory}
    records = {**records, **jax.tree.map(lambda array: np.asarray(array).tolist(), kept)}

    def owned(number: int) -> Iterator[Slab]:
        extra = domain.extra(fields[number])
        for box in (box for block in host.boxes for box in _large_slabs(block, 0)):
            # A face between two slabs or blocks belongs to the upper one.
            ends = zip(box, domain.grid.shape, extra, strict=True)
            values = host.fields(box)[number][
                *(slice(len(r) + e * (r.stop == n)) for r, n, e in ends)
            ]
            yield [r.start for r in box], values

    file = _Writer(domain, path)
    file.lay_out(
        {
            f"fields/{field.name}": Dataset(
                tuple(np.add(domain.grid.shape, domain.extra(field)).tolist()),
                records["settings"]["dtype"],
                {"unit": float(host.units.of(field))},
            )
            for field in fields
        },
        lambda h5: _describe(h5, "checkpoint", host, domain.grid, records, units=list(host.units)),
    )
    for number, field in enumerate(fields):
        file.write(f"fields/{field.name}", owned(number))
    file.seal()
    domain.on_first(lambda: publish(file.path, path))


def write_snapshot(
    host: HostState,
    path: Path,
    box: Box,
    names: Sequence[str],
    dtype: str,
    records: Mapping[str, Any],
) -> Path:
    """The primitive variables in `box`, as VTK image data. Returns the file, still to publish."""
    domain, whole = host.domain, host.domain.grid
    ndim = whole.ndim
    bounds = [
        [whole.position(a, getattr(r, end)) for a, r in enumerate(box[:ndim])]
        for end in ("start", "stop")
    ]
    cells = [len(r) for r in box[:ndim]]
    grid = whole if tuple(cells) == whole.cells else Grid(cells, *bounds)

    def describe(h5: Any) -> None:
        _describe(h5, "snapshot", host, grid, records)
        h5["VTKHDF"].attrs.update(
            Version=(1, 0),
            Type=np.bytes_("ImageData"),
            WholeExtent=[end for n in (*cells, 0, 0)[:3] for end in (0, n)],
            Origin=(*grid.lower, 0.0, 0.0)[:3],
            Spacing=(*grid.spacing, 1.0, 1.0)[:3],
            Direction=np.eye(3).ravel(),
        )
        for name in names:
            h5[name] = h5[CELL_DATA + name]
        for axis, centres in zip("xyz", grid.centers, strict=False):
            h5[axis] = centres

    file = _Writer(domain, path)
    file.lay_out({CELL_DATA + name: Dataset(grid.cells[::-1], dtype) for name in names}, describe)
    mine = (part for block in host.boxes if all(part := overlap(block, box)))
    parts = [slab for part in mine for slab in _large_slabs(part, ndim - 1)]
    for turn in range(max(domain.collect([len(parts)]))):
        arrays = {}
        with domain.together():
            if turn < len(parts):
                corner = [r.start - b.start for r, b in zip(parts[turn], box, strict=True)][:ndim]
                arrays = _transposed(host, parts[turn], names, dtype)
        for name in names:
            file.write(CELL_DATA + name, [(corner[::-1], arrays[name])] if arrays else [])
    file.seal()
    return file.path


def _transposed(host: HostState, box: Box, names: Sequence[str], dtype: str) -> dict[str, Any]:
    """The variables in VTK's order of axes, worked out in pieces that stay in cache."""
    ndim = host.domain.grid.ndim
    arrays = {name: np.empty([len(r) for r in box[::-1]], dtype) for name in names}
    for slab in slabs(box):
        values = variables(host.gas(slab))
        for name, array in arrays.items():
            try:
                with np.errstate(over="raise"):
                    array[..., slab[0].start - box[0].start : slab[0].stop - box[0].start] = values[
                        name
                    ].T
            except FloatingPointError:
                raise ValueError(
                    f"{name} is too large for a {dtype} snapshot; use float64"
                ) from None
    return {name: array.reshape(array.shape[3 - ndim :]) for name, array in arrays.items()}


def _large_slabs(box: Box, axis: int) -> Iterator[Box]:
    plane = math.prod(map(len, box)) // len(box[axis])
    return slabs(box, axis, max(8 if axis else 1, _WRITE_CELLS // plane))


def _describe(
    h5: Any, kind: str, host: HostState, grid: Grid, records: Mapping[str, Any], **more: Any
) -> None:
    attributes = {
        "format": f"fluidshard {kind}",
        "format_version": VERSION,
        "time": host.time,
        "step": host.step,
        **{name: getattr(grid, name) for name in ("cells", "lower", "upper")},
        **{name: json.dumps(record) for name, record in records.items()},
        **more,
    }
    h5.attrs.update(attributes)
    h5.attrs["checksum"] = np.uint64(header_checksum(h5.attrs))


def header_checksum(attributes: Any) -> int:
    values = {k: np.asarray(v).tolist() for k, v in attributes.items() if k != "checksum"}
    return checksum([0], np.frombuffer(json.dumps(values, sort_keys=True).encode(), np.uint8))


class _Writer:
    """Fills a hidden file next to `path`. Every process makes the same calls."""

    def __init__(self, domain: Domain, path: Path) -> None:
        self.domain, self.target, self.sums = domain, path, dict[str, int]()
        self.path = domain.on_first(lambda: hidden(path))

    def lay_out(self, datasets: Mapping[str, Dataset], describe: Callable[[Any], None]) -> None:
        def create() -> dict[str, int]:
            options, offsets = h5py.h5p.create(h5py.h5p.DATASET_CREATE), {}
            options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            with writing(self.target), h5py.File(self.path, "w", locking=False) as h5:
                for name, (shape, dtype, attributes) in datasets.items():
                    made = h5.create_dataset(name, shape, dtype, dcpl=options, fill_time="never")
                    made.attrs.update(attributes, checksum=np.uint64(0))
                    offsets[name] = made.id.get_offset()
                describe(h5)
            return offsets

        self.datasets, self.offsets = datasets, self.domain.on_first(create)

    def write(self, name: str, parts: Iterable[Slab]) -> None:
        def counted() -> Iterator[Slab]:
            for corner, values in parts:
                values = np.ascontiguousarray(values)
                self.sums[name] = self.sums.get(name, 0) + checksum(corner, values)
                yield corner, values

        with self.domain.together(), writing(self.target):
            self.domain.backend.write(
                self.path, self.offsets[name], self.datasets[name].shape, counted()
            )

    def seal(self) -> None:
        with self.domain.together(), writing(self.target):
            if self.domain.backend.process:  # the first syncs when it publishes
                sync(self.path)
        everyone = self.domain.collect([self.sums])

        def record() -> None:
            with writing(self.target), h5py.File(self.path, "r+", locking=False) as h5:
                for name in self.datasets:
                    total = sum(sums.get(name, 0) for sums in everyone) % MODULUS
                    h5[name].attrs.modify("checksum", np.uint64(total))

        self.domain.on_first(record)


def cannot_write(path: Path, error: Exception) -> OSError:
    number = getattr(error, "errno", None)
    message = f"cannot write {path}: {os.strerror(number) if number else error}"
    return OSError(number, message) if number else OSError(message)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong. HDF5 reports some failures as runtime errors."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        raise cannot_write(path, error) from None


def hidden(path: Path) -> Path:
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex}")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(partial: Path, path: Path) -> None:
    """Give a whole file its name, in a way that outlasts a crash of the node."""
    with writing(path):
        sync(partial)
        partial.replace(path)
        sync(path.parent)


def write_text(path: Path, text: str) -> None:
    partial = hidden(path)
    with writing(path):
        partial.write_text(text, encoding="utf-8", newline="")
    publish(partial, path)
