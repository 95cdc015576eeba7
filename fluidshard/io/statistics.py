"""Spectra and PDFs as results, and the small HDF5 files that hold them."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from fluidshard.io import format as layout
from fluidshard.io.reader import _opened, require_version

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STATISTICS = ".stats.h5"  # ends the name of a file
_FORMAT = "fluidshard statistics"


@dataclass(frozen=True, eq=False, repr=False)
class _Result:
    field: str
    label: str
    _: KW_ONLY
    time: float
    step: int
    process: int = 0  # that holds this copy; only the first one's figure writes a file

    def plot(self, ax: Any = None, **style: Any) -> "Figure":
        """Draw in Matplotlib's axes `ax`, or in a new figure. `style` is that of the line."""
        from fluidshard.io import curves

        return curves.draw(self, ax, style)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.field!r}, time={self.time:.6g})"


@dataclass(frozen=True, eq=False, repr=False)
class Spectrum(_Result):
    """`power.sum() * dk` is the mean over the box. The first shell holds the uniform part."""

    k: np.ndarray  # the middle of each shell, as 2π over the wavelength
    power: np.ndarray  # per unit of k
    modes: np.ndarray  # how many each shell holds
    nyquist: float  # shells beyond it are cut short by the grid
    solenoidal: np.ndarray | None = None  # the two parts of a velocity's power
    compressive: np.ndarray | None = None

    @property
    def dk(self) -> float:
        """The width of a shell: 2π over the longest side of the box."""
        return float(self.k[1])


@dataclass(frozen=True, eq=False, repr=False)
class PDF(_Result):
    """With `log`, `density`, `mean` and `std` are those of log10 of the field."""

    weight: str
    log: bool
    edges: np.ndarray  # of the bins, in the field's own units
    density: np.ndarray
    below: float  # the shares of the volume or mass that lie outside the bins
    above: float
    mean: float  # of all the finite values, in the bins or not
    std: float

    @property
    def centers(self) -> np.ndarray:
        """The middle of each bin."""
        low, high = self.edges[:-1], self.edges[1:]
        return np.asarray(np.sqrt(low) * np.sqrt(high) if self.log else (low + high) / 2)


@dataclass(frozen=True)
class Measurements:
    """What `fs.Statistics` writes at one time."""

    time: float
    step: int
    spectra: dict[str, Spectrum]
    pdfs: dict[str, PDF]


_GROUPS = {"spectra": Spectrum, "pdfs": PDF}


def write_statistics(path: Path, measured: Measurements, records: Mapping[str, Any]) -> None:
    """By one process. The file takes its name only once it is whole."""
    partial = layout.hidden(path)
    with (
        layout.writing(path),
        h5py.File(partial, "w", libver=("v110", "v110"), locking=False) as h5,
    ):
        h5.attrs.update(format=_FORMAT, format_version=layout.VERSION)
        h5.attrs.update(time=measured.time, step=measured.step)
        h5.attrs.update({name: json.dumps(record) for name, record in records.items()})
        for kind in _GROUPS:
            results = h5.create_group(kind, track_order=True)
            for key, result in getattr(measured, kind).items():
                group = results.create_group(key)
                for name, value in dataclasses.asdict(result).items():
                    if isinstance(value, np.ndarray):
                        group.create_dataset(name, data=value, fletcher32=True)
                    elif value is not None and name != "process":
                        group.attrs[name] = value
    layout.publish(partial, path)


def read_statistics(path: Path) -> Measurements:
    def contents(group: Any) -> dict[str, Any]:
        numbers = {name: np.asarray(value).item() for name, value in group.attrs.items()}
        return numbers | {name: data[...] for name, data in group.items()}

    with _opened(path) as h5:
        if h5.attrs.get("format") != _FORMAT:
            raise ValueError(f"{path} is an HDF5 file, but holds no statistics of fluidshard's")
        require_version(path, h5.attrs["format_version"])
        groups: dict[str, Any] = {
            name: {key: kind(**contents(group)) for key, group in h5[name].items()}
            for name, kind in _GROUPS.items()
        }
        return Measurements(float(h5.attrs["time"]), int(h5.attrs["step"]), **groups)
