"""`fs.open`, and the names of the files in a run's directory."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np

from fluidshard.io.reader import Checkpoint, Snapshot, open_file, require_version
from fluidshard.io.statistics import STATISTICS, read_statistics

MANIFEST, HISTORY, LAST_GOOD = "run.json", "history.csv", "last_good.h5"
MAIN_SERIES = "snapshot"
_CHECKPOINT, _SNAPSHOT = re.compile(r"checkpoint_(\d+)\.h5"), ".vtkhdf"


def series_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,100}", name):
        raise ValueError(f"name must be letters, digits, - and _, not {name!r}")
    return name


def checkpoint_path(directory: Path, step: int) -> Path:
    return directory / f"checkpoint_{step:09d}.h5"


def snapshot_path(directory: Path, series: str, number: int, suffix: str = _SNAPSHOT) -> Path:
    return directory / f"{series}_{number:05d}{suffix}"


def checkpoint_paths(directory: Path) -> list[Path]:
    """From the oldest to the newest."""
    matches = filter(None, map(_CHECKPOINT.fullmatch, os.listdir(directory)))
    return [directory / match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def snapshot_paths(directory: Path, suffix: str = _SNAPSHOT) -> dict[str, dict[int, Path]]:
    """By series and number, in order."""
    found: dict[str, dict[int, Path]] = {}
    pattern = re.compile(r"([\w-]+)_(\d+)" + re.escape(suffix))
    matches = filter(None, map(pattern.fullmatch, os.listdir(directory)))
    for match in sorted(matches, key=lambda match: (match[1], int(match[2]))):
        found.setdefault(match[1], {})[int(match[2])] = directory / match[0]
    return found


def drop_series(directory: Path, series: str, first: int, suffix: str = _SNAPSHOT) -> None:
    for number, stale in snapshot_paths(directory, suffix).get(series, {}).items():
        if number >= first:
            stale.unlink()


def output_paths(directory: Path) -> list[Path]:
    """Everything that a run has written."""
    kinds = [snapshot_paths(directory, suffix) for suffix in (_SNAPSHOT, STATISTICS)]
    snapshots = [path for kind in kinds for series in kind.values() for path in series.values()]
    others = [
        directory / name for name in (LAST_GOOD, HISTORY, MANIFEST) if (directory / name).exists()
    ]
    return [*checkpoint_paths(directory), *snapshots, *others]


def history_rows(path: Path) -> list[dict[str, str]]:
    """The whole rows: a job may be writing the last, and a node's crash may leave NULs."""
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    lines = [line for line in text[: text.rfind("\n") + 1].splitlines() if "\0" not in line]
    rows = list(csv.DictReader(lines))
    if not all((row.get("step") or "").isdigit() and None not in row for row in rows):
        raise ValueError(
            f"{path} is not a history of fluidshard's, or has been edited; move it away"
        )
    return rows


def manifest(directory: Path) -> dict[str, Any]:
    """What `run.json` holds, if it is there."""
    if not (path := directory / MANIFEST).exists():
        return {}
    with contextlib.suppress(ValueError):
        records = json.loads(path.read_bytes())
        if isinstance(records, dict) and "format_version" in records:
            require_version(path, records["format_version"])
            return records
    raise ValueError(f"{path} is damaged, or is not from this version of fluidshard; move it away")


class History(dict[str, np.ndarray]):
    """Columns by name, as items or as attributes."""

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in self:
            raise AttributeError(f"the history has no {name}; it has {', '.join(self)}")
        return self[name]


def _open_any(path: Path) -> Any:
    return read_statistics(path) if path.name.endswith(STATISTICS) else open_file(path)


class Files(Sequence[Any]):
    """Snapshots, statistics or checkpoints in order of time, each opened when it is asked for."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = list(paths)

    def __len__(self) -> int:
        return len(self.paths)

    @overload
    def __getitem__(self, index: int) -> Snapshot | Checkpoint: ...
    @overload
    def __getitem__(self, index: slice) -> "Files": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Files(self.paths[index])
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no file {index}; there are {len(self)}")
        return _open_any(self.paths[index])

    def __repr__(self) -> str:
        return f"<{len(self)} files>"


class Run:
    """A run's directory. Each attribute looks anew, so it follows a job that is running."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def series(self) -> dict[str, Files]:
        """Each series of snapshots or statistics, by name."""
        return self._series(_SNAPSHOT) | self._series(STATISTICS)

    def _series(self, suffix: str) -> dict[str, Files]:
        found = snapshot_paths(self.path, suffix)
        return {name: Files([*paths.values()]) for name, paths in found.items()}

    @property
    def statistics(self) -> Files:
        """The unnamed series of spectra and PDFs, or else the first by name."""
        series = self._series(STATISTICS)
        return series.get("statistics") or next(iter(series.values()), Files([]))

    @property
    def snapshots(self) -> Files:
        """The unnamed series of snapshots, or else the first by name."""
        series = self._series(_SNAPSHOT)
        return series.get(MAIN_SERIES) or next(iter(series.values()), Files([]))

    @property
    def checkpoints(self) -> Files:
        return Files(checkpoint_paths(self.path))

    @property
    def history(self) -> History:
        rows = history_rows(self.path / HISTORY)
        return History(
            (name, np.array([row[name] or "nan" for row in rows], int if name == "step" else float))
            for name in (rows[0] if rows else ())
        )

    @property
    def settings(self) -> Any:
        return manifest(self.path).get("settings") or self.latest().settings

    def latest(self) -> Snapshot | Checkpoint:
        """The newest checkpoint or snapshot."""
        candidates = (self.checkpoints, self.snapshots, Files([*self.path.glob(LAST_GOOD)]))
        if not (newest := [files[-1] for files in candidates if files]):
            raise FileNotFoundError(f"{self.path} has no snapshot or checkpoint yet")
        return max(newest, key=lambda file: file.time)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, {len(self.snapshots)} snapshots)"


def open(path: str | os.PathLike[str]) -> Any:
    """A run's directory, or one snapshot or checkpoint. Values are read only when indexed."""
    path = Path(path).expanduser().absolute()
    if not path.exists():
        raise FileNotFoundError(f"there is no file or directory {path}")
    if not path.is_dir():
        return _open_any(path)
    if not output_paths(path):
        raise FileNotFoundError(f"{path} holds no output of fluidshard")
    return Run(path)
