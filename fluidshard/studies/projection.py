"""Step times on more devices than were measured, from a model of the network."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fluidshard import memory
from fluidshard.studies import sizing, text
from fluidshard.studies.plan import Series, grown
from fluidshard.studies.recipe import Recipe

Record = dict[str, Any]


class Network:
    """What a projection assumes, and how far it goes.

    Args:
        latency: Of one message: seconds, or as in `"2 us"`.
        bandwidth: What one device can send: bytes per second, `"25 GB/s"` or `"200 Gb/s"`.
        workers: The most devices or ranks to project to.
        cells: A grid to project strong scaling for, besides those that were measured.
    """

    def __init__(
        self,
        latency: Any = "5 us",
        bandwidth: Any = "10 GB/s",
        *,
        workers: int = 4096,
        cells: Any = None,
    ) -> None:
        self.latency, self.bandwidth = text.latency(latency), text.bandwidth(bandwidth)
        (self.workers,), self.cells = text.counts([workers], "the workers to project to"), cells

    def __repr__(self) -> str:
        speed = f"{memory.size(self.bandwidth)}/s"
        return f"a latency of {text.duration(self.latency)} and {speed} per device"


@dataclass(frozen=True)
class Load:
    """What one step asks of the busiest device."""

    workers: int
    block: tuple[int, ...]
    work: int  # cells, with the layer around them in which slopes and fluxes are needed too
    messages: tuple[int, ...]  # the bytes of each halo
    transposes: int
    transposed: int  # bytes
    interior: float  # the share of the block that reads no neighbour's cell
    memory: int

    def exchange(self, network: Network) -> float:
        """The two messages along an axis travel together, but the axes take turns."""
        return len(self.messages) / 2 * network.latency + sum(self.messages) / network.bandwidth

    def collectives(self, network: Network) -> float:
        """The time step's maximum, and each transpose, take log2(workers) hops."""
        hops = (1 + self.transposes) * math.ceil(math.log2(self.workers))
        return hops * network.latency + self.transposed / network.bandwidth


class Projector:
    def __init__(self, recipe: Recipe, network: Network) -> None:
        self.recipe, self.network, self.load = recipe, network, functools.cache(self._load)

    def curves(self, series: Series, measured: Sequence[Mapping[str, Any]]) -> Iterator[Record]:
        """From the first point of a series alone, so that the others can test it."""
        sound = [point for point in measured if point["status"] == "ok" and not point["crowded"]]
        if not sound or series.points[0].backend == "autoshard":  # whose messages XLA decides
            return
        base, network = sound[0], self.network
        gpus = base["platform"] != "cpu"
        if not (first := self.load(base["cells"], base["workers"], gpus)):
            return
        step, checks = base["seconds"]["step"], {(p["workers"], p["cells"]): p for p in sound}
        computing = step - first.exchange(network) - first.collectives(network)
        cost = (computing if computing > 0 else step) / first.work
        counts = {p.workers for p in series.points if p.workers >= base["workers"]}
        counts |= {*text.doublings(base["workers"], network.workers)}
        counts |= {max(network.workers, base["workers"])}
        grids = [series.cells]
        if series.kind == "strong" and network.cells is not None:
            grids.append(self.recipe.grid(network.cells).cells)
        for cells in dict.fromkeys(grids):
            rows = []
            for count in sorted(counts):
                growth = count / series.points[0].workers if series.kind == "weak" else 1
                if load := self.load(grid := grown(cells, growth), count, gpus):
                    rows.append(self._row(load, cost, grid, checks.get((count, grid)), base))
            for row in rows:
                gain = row["rate"] / rows[0]["rate"]
                row["efficiency"] = gain * rows[0]["workers"] / row["workers"]
            if rows:
                names = {"kind": series.kind, "label": series.label, "cells": cells}
                yield names | {"from": base["name"], "points": rows}

    def _row(self, load: Load, cost: float, cells: tuple[int, ...], run: Any, base: Any) -> Record:
        kernel, exchange = cost * load.work, load.exchange(self.network)
        parts = {"kernel": kernel, "exchange": exchange}
        parts["collectives"] = load.collectives(self.network)
        step, measured = sum(parts.values()), run and run["seconds"]["step"]
        return {
            "workers": load.workers,
            "cells": cells,
            "block": load.block,
            "bytes_per_step": sum(load.messages) + load.transposed,
            "memory_per_device": load.memory,
            "seconds": parts | {"step": step},
            "rate": math.prod(cells) / step,
            "overlap_saves": min(exchange, load.interior * kernel) / step,
            "measured_step": measured,
            "error": step / measured - 1 if run and run is not base else None,
        }

    def _load(self, cells: tuple[int, ...], workers: int, gpus: bool) -> Load | None:
        if not (engine := sizing.imagine(self.recipe, cells, workers, gpus)):
            return None
        block, halos = engine.layout.capacity, engine.step.halos
        box, cut = halos[-1].box, halos[-1].cut
        fourier, dtype = engine.step.forcing.fourier, engine.setup.scheme.dtype
        traffic = [fourier.traffic(isolated, dtype) for isolated in engine.stencils.transforms]
        transposes, transposed = (len(halos) * sum(each[i] for each in traffic) for i in range(2))
        return Load(
            workers,
            block[: len(cells)],
            math.prod(n + (box.high[a] - box.low[a]) // 2 for a, n in enumerate(block)),
            tuple(size for halo in halos for size in halo.message_bytes()),
            transposes,
            transposed,
            math.prod(max(0, 1 - (box.high[a] - box.low[a]) / block[a]) for a in cut),
            memory.marching(engine),
        )
