"""Spectra and PDFs as a run's output."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidshard.analysis.cells import cells_of, placeholder, read_in_neighbours
from fluidshard.analysis.distributions import Histogram
from fluidshard.analysis.spectra import Signal, shells, signal, spectrum
from fluidshard.driver.schedules import schedule
from fluidshard.host import HostState
from fluidshard.io import directory as files
from fluidshard.io.quantities import quantity
from fluidshard.io.reader import DamagedFileError
from fluidshard.io.statistics import STATISTICS, Measurements, read_statistics, write_statistics
from fluidshard.model import Model


class Statistics:
    """A series of spectra and PDFs, which goes among the `snapshots` of a run.

    Args:
        when: An `Every`, or a list of times.
        spectra: Fields, as for `spectrum`.
        pdfs: Fields, or dicts of the arguments of `pdf`, such as {"field": "rho", "weight":
            "mass"}. That one is then found under "rho_by_mass".
        name: Starts the names of the files, and tells several series apart.
    """

    def __init__(
        self,
        when: Any,
        *,
        spectra: str | Sequence[str] = (),
        pdfs: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] = (),
        name: str = "statistics",
    ) -> None:
        self.when, self.name = schedule(when, "statistics"), files.series_name(name)
        self.spectra = _several(spectra)
        self.pdfs = [p if isinstance(p, Mapping) else {"field": p} for p in _several(pdfs)]
        if not self.spectra and not self.pdfs:
            raise ValueError(
                'there is nothing to measure; give spectra=["kinetic"] or pdfs=["rho"]'
            )
        # Until there is a model, any name may be that of a scalar.
        names = [str(name) for name in (*self.spectra, *(p.get("field") for p in self.pdfs))]
        self.of([name for name in names if not _built_in(name)])

    def of(self, variables: Sequence[str]) -> tuple[dict[str, Signal], dict[str, Histogram]]:
        """What is measured in a gas with these variables, by the names that files use."""
        signals = (signal(field, variables) for field in self.spectra)
        histograms = (Histogram(variables, **options) for options in self.pdfs)
        pdfs = {h.what.name + "_by_mass" * (h.weight == "mass"): h for h in histograms}
        if len(pdfs) < len(self.pdfs):
            raise ValueError("two PDFs of one field and weight each need a Statistics of their own")
        return {what.name: what for what in signals}, pdfs


def _built_in(field: str) -> bool:
    try:
        return bool(quantity(field))
    except ValueError:
        return False


def _several(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return [given]
    return given.split(",") if isinstance(given, str) else list(given or ())


class StatisticsSeries:
    """Writes the files of one `Statistics`."""

    def __init__(self, wanted: Statistics, model: Model, directory: Path) -> None:
        self.when, self.name, self.directory = wanted.when, wanted.name, directory
        source = placeholder(model.grid, model.physics)
        self.spectra, self.pdfs = wanted.of(source.names)
        # What cannot be measured is refused now, and not when the first file is due.
        components = [c for what in self.spectra.values() for c in what.components]
        for compute in (*components, *(histogram.compute for histogram in self.pdfs.values())):
            read_in_neighbours(source, compute)
        if wanted.spectra:
            shells(model.grid)

    def write(self, host: HostState, number: int, records: Mapping[str, Any]) -> None:
        spectra = {name: spectrum(host, name) for name in self.spectra}
        pdfs = {name: each.of(cells_of(host, None)) for name, each in self.pdfs.items()}
        measured = Measurements(host.time, host.step, spectra, pdfs)
        host.domain.on_first(lambda: self._publish(measured, number, records))

    def _publish(self, measured: Measurements, number: int, records: Mapping[str, Any]) -> None:
        """A killed job may have got further. Its later files stay if it came the same way."""
        path = files.snapshot_path(self.directory, self.name, number, STATISTICS)
        with contextlib.suppress(FileNotFoundError, DamagedFileError):
            if ((old := read_statistics(path)).time, old.step) != (measured.time, measured.step):
                self.drop(number + 1)
        write_statistics(path, measured, records)

    def drop(self, first: int) -> None:
        """Remove the files from a number on, once the run has taken another course than theirs."""
        files.drop_series(self.directory, self.name, first, STATISTICS)
