"""The runs of a scaling study, and where its files lie."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from fluidshard import parallel
from fluidshard.grid import Grid
from fluidshard.io.format import write_text
from fluidshard.studies import text

KINDS = ("strong", "weak")
_PLAN, _RUNS = "plan.json", "runs"
REPORTS = ("scaling.json", "scaling.txt", "scaling.png", "projection.png")


@dataclass(frozen=True)
class Point:
    """One run. A worker is a device, which under MPI is also a rank."""

    backend: str
    workers: int
    processes: int
    cells: tuple[int, ...]

    @property
    def name(self) -> str:
        spread = f"-in-{self.processes}" * (self.backend != "mpi" and self.processes > 1)
        return f"{self.backend}-{self.workers}{spread}-{text.shape(self.cells)}"


@dataclass(frozen=True)
class Series:
    """One curve. `cells` are those of its first point."""

    kind: str
    label: str
    cells: tuple[int, ...]
    points: tuple[Point, ...]


@dataclass(frozen=True)
class Plan:
    directory: Path
    series: tuple[Series, ...]
    title: str
    threads: int  # of a worker on a CPU
    seconds: float  # of steady steps in each run
    cold: bool  # whether each run compiles afresh
    path: tuple[str, ...]  # where the user's modules are

    @property
    def points(self) -> list[Point]:
        return list(dict.fromkeys(point for series in self.series for point in series.points))

    @property
    def recipe(self) -> Path:
        return self.directory / _RUNS / "model.pickle"

    def file(self, point: Point, suffix: str) -> Path:
        return self.directory / _RUNS / f"{point.name}.{suffix}"

    def save(self, recipe: bytes) -> Path | None:
        """An earlier study is moved to a new folder, which is returned."""
        aside, names = None, (_PLAN, _RUNS, *REPORTS)
        if old := [path for name in names if (path := self.directory / name).exists()]:
            if not _holds_study(self.directory):
                raise ValueError(
                    f"{old[0]} is in the way, and is no study's; use another directory"
                )
            folders = (self.directory / f"previous-{n}" for n in itertools.count(1))
            aside = next(folder for folder in folders if not folder.exists())
            aside.mkdir()
            for path in old:
                path.rename(aside / path.name)
        self.recipe.parent.mkdir(parents=True)
        self.recipe.write_bytes(recipe)
        record = {name: value for name, value in asdict(self).items() if name != "directory"}
        write_text(self.directory / _PLAN, json.dumps(record))
        return aside

    @classmethod
    def load(cls, directory: Path) -> "Plan":
        if not _holds_study(directory):
            raise ValueError(f"{directory} holds no scaling study; name the folder with {_PLAN}")

        def rebuilt(record: dict[str, Any]) -> Any:
            record = {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}
            if "series" in record:
                return cls(directory, **record)
            return Series(**record) if "points" in record else Point(**record)

        plan: Plan = json.loads((directory / _PLAN).read_text(), object_hook=rebuilt)
        return plan


def _holds_study(directory: Path) -> bool:
    return (directory / _PLAN).is_file() and (directory / _RUNS).is_dir()


def all_series(
    grids: Sequence[Grid], devices: Any, ranks: Any, backends: Any, kinds: Any, per_node: int | None
) -> Iterator[Series]:
    """Devices share a process as long as they fit on a node, and ranks never do."""
    wanted = [str(kind).lower() for kind in text.words(kinds)]
    if not wanted or not set(wanted) <= {*KINDS, "both"}:
        raise ValueError(f"unknown kind of scaling {kinds!r}; choose strong, weak or both")
    names = list(dict.fromkeys(map(parallel.key_of, text.words(backends))))
    numbers = {"devices": text.counts(devices, "devices"), "ranks": text.counts(ranks, "ranks")}
    if not any(numbers.values()):
        raise ValueError("give the counts of devices or of ranks to try, as in 1,2,4")
    curves: dict[tuple[str, bool], set[int]] = {}
    for what, usual in (("devices", "shardmap"), ("ranks", "mpi")):
        for name in (names or [usual]) if numbers[what] else ():
            curves.setdefault((name, name == "mpi" or what == "ranks"), set()).update(numbers[what])
    chosen = [kind for kind in KINDS if {kind, "both"} & set(wanted)]
    for kind, grid, ((name, apart), each) in itertools.product(chosen, grids, curves.items()):
        points = (
            Point(
                name,
                n,
                n if apart or n > (per_node or n) else 1,
                grown(grid.cells, n / min(each)) if kind == "weak" else grid.cells,
            )
            for n in sorted(each)
        )
        label = parallel.BACKENDS[name].__name__ + " on ranks" * (apart and name != "mpi")
        yield Series(kind, label, grid.cells, tuple(points))


def grown(cells: Sequence[int], factor: float) -> tuple[int, ...]:
    """`factor` times the cells. Each of its prime factors goes to the axis that has grown least."""
    axes = [axis for axis, n in enumerate(cells) if n > 1]
    growth, whole = dict.fromkeys(axes, 1.0), math.floor(factor)
    parts = [factor / whole]
    for prime in range(2, whole + 1):
        while whole % prime == 0:
            parts.append(prime)
            whole //= prime
    for part in reversed(parts):
        growth[min(axes, key=growth.__getitem__)] *= part
    return tuple(round(n * growth.get(axis, 1)) for axis, n in enumerate(cells))
