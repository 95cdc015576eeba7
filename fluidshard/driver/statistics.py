"""Spectra and PDFs as a run's output."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidshard.analysis.cells import cells_of, placeholder, read_in_neighbours
from fluidshard.analysis.distributions import Histogram
from fluidshard.analysis.spectra import shells, signal, spectrum
from fluidshard.driver.schedules import schedule
from fluidshard.host import HostState
from fluidshard.io import directory as files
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
        self.spectra = {what.name: what for what in map(signal, _several(spectra))}
        wanted = [
            Histogram(**p) if isinstance(p, Mapping) else Histogram(p) for p in _several(pdfs)
        ]
        self.pdfs = {h.what.name + "_by_mass" * (h.weight == "mass"): h for h in wanted}
        if len(self.pdfs) < len(wanted):
            raise ValueError("two PDFs of one field and weight each need a Statistics of their own")
        if not self.spectra and not self.pdfs:
            raise ValueError(
                'there is nothing to measure; give spectra=["kinetic"] or pdfs=["rho"]'
            )


def _several(given: Any) -> list[Any]:
    if isinstance(given, Mapping):
        return [given]
    return given.split(",") if isinstance(given, str) else list(given or ())


class StatisticsSeries:
    """Writes the files of one `Statistics`."""

    def __init__(self, wanted: Statistics, model: Model, directory: Path) -> None:
        self.wanted, self.when, self.name = wanted, wanted.when, wanted.name
        self.directory = directory
        # What cannot be measured is refused now, and not when the first file is due.
        components = [c for what in wanted.spectra.values() for c in what.components]
        for compute in (*components, *(histogram.compute for histogram in wanted.pdfs.values())):
            read_in_neighbours(placeholder(model.grid, model.physics), compute)
        if wanted.spectra:
            shells(model.grid)

    def write(self, host: HostState, number: int, records: Mapping[str, Any]) -> None:
        spectra = {name: spectrum(host, name) for name in self.wanted.spectra}
        pdfs = {name: each.of(cells_of(host, None)) for name, each in self.wanted.pdfs.items()}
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
