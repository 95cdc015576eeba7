"""Where the time went, as numbers and as a table."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fluidshard.studies import events, text

_ROWS = {
    events.KERNEL: "the stencils, and all other arithmetic",
    events.HALO: "packing, sending and unpacking halos, and filling them at the sides",
    events.REDUCTIONS: "maxima and sums over all devices",
    events.TRANSPOSES: "the messages of FFTs",
    events.OUTPUT: "writing snapshots, which a real run may do far less often",
    events.WAITING: "for others: in a message beyond the quickest one's time, or between calls",
    events.LOOP: "inside XLA's loop, with no operation running; tracing adds to it",
    events.HOST: "JAX starting the loop and fetching its clock, with the device idle",
}
_REMAINDER = "unaccounted"
_COLUMNS = 6  # workers; of more, only the extremes and the mean are shown


@dataclass(frozen=True, repr=False)
class Profile:
    """Print it, or read its attributes. Times are seconds, and dicts by worker have one order."""

    phases: dict[str, dict[str, float]]  # by device or rank, then by phase
    wall: dict[str, float]  # of the traced steps and output, by a clock that is not the trace's
    steps: int
    untraced: float  # the same number of steps, with no tracing and no output
    preparation: dict[str, float]  # which the rest leaves out
    workers: str  # what they are
    hardware: dict[str, Any]
    trace: Path

    @property
    def unaccounted(self) -> dict[str, float]:
        """The remainder: the wall time that no measured phase covers."""
        return {name: self.wall[name] - sum(own.values()) for name, own in self.phases.items()}

    @property
    def imbalance(self) -> float:
        """How much longer the slowest worker computes than the average one, as a fraction."""
        return _imbalance([own[events.KERNEL] for own in self.phases.values()])

    def __repr__(self) -> str:
        once = ", ".join(f"{name} {text.duration(t)}" for name, t in self.preparation.items())
        traced = max(self.wall[name] - own[events.OUTPUT] for name, own in self.phases.items())
        each = [text.duration(seconds / self.steps) for seconds in (traced, self.untraced)]
        shown = [name for name in _ROWS if name != events.TRANSPOSES or any(self._row(name))]
        rows = {name: self._row(name) for name in shown}
        rows["sum"] = [sum(own.values()) for own in self.phases.values()]
        rows |= {_REMAINDER: [*self.unaccounted.values()], "wall time": [*self.wall.values()]}
        legend = {name: _ROWS[name] for name in shown}
        legend[_REMAINDER] = "not measured: the wall time less the sum"
        legend["imbalance"] = "the largest over the mean, less one"
        lines = [
            f"Before, and not in the table: {once}.",
            f"{self.steps} warmed-up steps took {each[0]} each, and {each[1]} when not traced.",
            "",
            text.table([self._cells(name, values) for name, values in rows.items()]),
            "",
            *(f"{name:<15}{meaning}" for name, meaning in legend.items()),
            "",
            *self._about_the_rows(),
        ]
        return "\n".join(lines)

    def _row(self, phase: str) -> list[float]:
        return [own[phase] for own in self.phases.values()]

    def _cells(self, name: str, values: list[float]) -> dict[str, str]:
        columns = dict(zip(self.phases, values, strict=True))
        if len(columns) > _COLUMNS:
            columns = {"least": min(values), "mean": statistics.mean(values), "most": max(values)}
        cells = {"ms": name} | {key: f"{1e3 * value:.2f}" for key, value in columns.items()}
        cells["share"] = f"{sum(values) / sum(self.wall.values()):.1%}"
        if len(values) > 1 and name in _ROWS:
            cells["imbalance"] = f"{_imbalance(values):.0%}"
        return cells

    def _about_the_rows(self) -> Iterator[str]:
        yield f"The columns are {self.workers}."
        if self.hardware["crowded"]:
            yield "There are more of them than cores or GPUs, so they also wait for their turn."
        yield f"Open {self.trace} at ui.perfetto.dev."
        yield 'Its rows under "Devices" are those columns. A "host thread" is no device, but'
        yield "Python's thread or one of XLA's pool, which serves any device, with the raw events."


def _imbalance(values: list[float]) -> float:
    return max(values) / statistics.mean(values) - 1 if any(values) else 0.0
