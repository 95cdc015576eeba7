"""Reading one snapshot or checkpoint, lazily. It starts neither MPI nor a JAX backend."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fluidshard.fields import Box, Units, box_of, for_users, gas_of, slabs, squeezed
from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid
from fluidshard.io import format as layout
from fluidshard.io.checksum import MODULUS, checksum
from fluidshard.io.quantities import Index, Source, variable_names, variables
from fluidshard.physics.equations import MHD, Euler
from fluidshard.physics.repair import Repairs


class DamagedFileError(OSError):
    """A file is cut short, or does not match its checksums."""


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with h5py.File(path, "r", locking=False) as h5:
            yield h5
    except (OSError, KeyError, RuntimeError, UnicodeError) as error:
        if isinstance(error, DamagedFileError) or getattr(error, "errno", None):
            raise  # what the system reports says nothing about the file's contents
        raise DamagedFileError(f"{path} is damaged, or is not fluidshard's: {error}") from None


class Lazy:
    """An array on disk, indexed `[x, y, z]` after a vector's component. Indexing reads it."""

    def __init__(self, file: "Stored", names: Sequence[str]) -> None:
        self._file, self._names = file, names
        self.shape = (3,) * (len(names) > 1) + file.grid.cells
        self.ndim, self.dtype = len(self.shape), file.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __getitem__(self, index: Any) -> Any:
        index = index if isinstance(index, tuple) else (index,)
        if not all(i is ... or isinstance(i, slice | int | np.integer) for i in index):
            return self[...][index]
        dots, rest = (*index, ...).index(...), [i for i in index if i is not ...]
        if len(rest) > self.ndim:
            raise IndexError(f"too many indices for an array of shape {self.shape}")
        rest[dots:dots] = [slice(None)] * (self.ndim - len(rest))
        picks = [range(n)[i] for n, i in zip(self.shape, rest, strict=True)]
        spans = [p if isinstance(p, range) else range(p, p + 1) for p in picks]
        if not all(spans):
            return np.empty([len(p) for p in picks if isinstance(p, range)], self.dtype)
        box = [slice(min(r[0], r[-1]), max(r[0], r[-1]) + 1) for r in spans]
        if len(self._names) > 1:
            values = np.stack([self._file.read(n, tuple(box[1:])) for n in self._names[box[0]]])
        else:
            values = self._file.read(self._names[0], tuple(box))
        return values[*(slice(None, None, p.step) if isinstance(p, range) else 0 for p in picks)]

    def __repr__(self) -> str:
        return f"<{'/'.join(self._names)} of shape {self.shape} in {self._file.path.name}>"


class Stored:
    """The gas at one time, in a file. `rho`, `p`, `v`, `B`, `vx` and the like are `Lazy` arrays."""

    group: str  # of the datasets
    names: list[str]  # of the variables

    def __init__(self, path: Path, h5: Any) -> None:
        self.path, self.attributes = path, dict(h5.attrs)
        self.time, self.step = float(h5.attrs["time"]), int(h5.attrs["step"])
        self.grid = Grid(*(h5.attrs[name] for name in ("cells", "lower", "upper")))
        self.settings, self.versions = (
            layout.ABSENT | self.record("settings"),
            self.record("versions"),
        )
        closure = "sound_speed" if self.settings["sound_speed"] else "gamma"
        self.physics = {"Euler": Euler, "MHD": MHD}[self.settings["physics"]](
            **{name: self.settings[name] for name in (closure, "scalars")}
        )
        self.checksums = {
            name: int(data.attrs["checksum"]) for name, data in h5[self.group].items()
        }
        self.dtype = next(iter(h5[self.group].values())).dtype
        rules = self.settings["boundaries"]
        self.periodic = tuple(rules.get(axis, ["periodic"])[0] == "periodic" for axis in AXES)

    def record(self, name: str) -> Any:
        return json.loads(self.attributes[name])

    def read(self, name: str, index: Index) -> np.ndarray:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Lazy:
        names, held = (
            [name + a for a in AXES] if name in ("v", "B") else [name],
            vars(self).get("names", []),
        )
        if not set(names) <= set(held):
            raise AttributeError(f"there is no {name} in this file; it has {', '.join(held)}")
        return Lazy(self, names)

    @property
    def scalars(self) -> dict[str, Lazy]:
        """The passive scalars that the file holds, by name."""
        return {name: Lazy(self, [name]) for name in self.physics.scalars if name in self.names}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r}, time={self.time:.6g}, step={self.step})"

    def source(self) -> Source:
        gamma = self.settings["gamma"]
        return Source(self.grid, self.periodic, self.time, gamma, self.names, self.read)

    def verify(self) -> None:
        """Read the datasets through, and raise `DamagedFileError` unless they match their sums."""
        self.compare(self.sums(0, 1))

    def sums(self, process: int, processes: int) -> dict[str, int]:
        """One process's share of each dataset's checksum."""
        sums = dict.fromkeys(self.checksums, 0)
        with _opened(self.path) as h5:
            for name, data in h5[self.group].items():
                for rows, *_ in list(slabs([*map(range, data.shape)]))[process::processes]:
                    corner = [rows.start] + [0] * (data.ndim - 1)
                    sums[name] += checksum(corner, data[rows.start : rows.stop])
        return sums

    def compare(self, *shares: dict[str, int]) -> None:
        for name, wanted in self.checksums.items():
            if sum(share[name] for share in shares) % MODULUS != wanted:
                raise DamagedFileError(
                    f"{self.path} is damaged: {name} does not match its checksum"
                )

    def to_xarray(self) -> Any:
        """An `xarray.Dataset` with the cell centres as coordinates, read into memory."""
        from fluidshard.io.export import to_xarray

        return to_xarray(self.source())

    def to_yt(self, **units: Any) -> Any:
        """A yt dataset, read into memory. `length_unit=` and the like say what 1 is; cgs if not."""
        from fluidshard.io.export import to_yt

        return to_yt(self.source(), **units)


class Snapshot(Stored):
    group = layout.CELL_DATA

    def __init__(self, path: Path, h5: Any) -> None:
        super().__init__(path, h5)
        self.names = [name for name in variable_names(self.physics) if name in self.checksums]

    def read(self, name: str, index: Index) -> np.ndarray:
        with _opened(self.path) as h5:
            return np.asarray(h5[self.group + name][index[::-1]].T)


class Checkpoint(Stored):
    """It can be looked at like a snapshot, and given to `Model.state` or `run` to branch from."""

    group = "fields/"

    def __init__(self, path: Path, h5: Any) -> None:
        super().__init__(path, h5)
        self.units, self.names = Units(*h5.attrs["units"]), variable_names(self.physics)
        repairs, memory = (json.loads(self.attributes.get(n, "{}")) for n in ("repairs", "memory"))
        self.repairs = Repairs(*np.array(Repairs(**repairs)))
        self.memory = {n: {k: np.array(v) for k, v in kept.items()} for n, kept in memory.items()}

    def field(self, number: int, box: Box) -> np.ndarray:
        """A stored field in some cells, with the faces on both of their sides."""
        field = self.physics.fields[number]
        index = (
            slice(r.start, r.stop + e)
            for r, e in zip(box, field.extra(self.grid.axes), strict=True)
        )
        with _opened(self.path) as h5:
            return np.asarray(h5[self.group + field.name][*index])

    def gas(self, box: Box) -> Gas:
        fields = [self.field(number, box) for number in range(len(self.physics.fields))]
        return gas_of(fields, self.physics, self.units, self.grid.axes)

    def gather(self) -> Gas:
        """The whole grid, as `State.gather` gives it."""
        return for_users(self.gas([*map(range, self.grid.shape)]), self.grid)

    def read(self, name: str, index: Index) -> np.ndarray:
        box = box_of(index, self.grid)
        parts = [variables(self.gas(slab))[name].copy() for slab in slabs(box)]
        values: np.ndarray = squeezed(np.concatenate(parts), self.grid)
        return values


def require_version(path: Path, version: int) -> None:
    if version > layout.VERSION:
        raise ValueError(f"{path} has format version {version}; it needs a newer fluidshard")


def open_file(path: Path) -> Any:
    """The `Snapshot` or `Checkpoint` in a file."""
    with _opened(path) as h5:
        kinds = {"fluidshard snapshot": Snapshot, "fluidshard checkpoint": Checkpoint}
        if (kind := kinds.get(str(h5.attrs.get("format")))) is None:
            raise ValueError(f"{path} is an HDF5 file, but is not fluidshard's")
        require_version(path, h5.attrs["format_version"])
        if layout.header_checksum(h5.attrs) != h5.attrs["checksum"]:
            raise DamagedFileError(f"{path} is damaged: its header does not match its checksum")
        return kind(path, h5)
