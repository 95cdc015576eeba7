"""A run's directory, as its one writer sees it: the lock, the manifest and the checkpoints."""

import contextlib
import fcntl
import itertools
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fluidshard.domain import Domain
from fluidshard.driver import signature
from fluidshard.host import HostState
from fluidshard.io import directory as files
from fluidshard.io import format as layout
from fluidshard.io.reader import Checkpoint, DamagedFileError, open_file
from fluidshard.io.restore import verify

_KEPT = 2
_WAYS_OUT = (
    "Use another directory, or start_over=True (--start-over), which moves the old output aside"
)


class Archive:
    """Every process makes the same calls, and the first touches the files."""

    def __init__(self, path: Path, domain: Domain) -> None:
        self.path, self.domain = path, domain
        self.damaged: set[Path] = set()
        self.manifest: dict[str, Any] = {}

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is the operating system's, so it ends with the process however that ends."""
        with contextlib.ExitStack() as stack:

            def take() -> None:
                try:
                    self.path.mkdir(parents=True, exist_ok=True)
                    lock = stack.enter_context((self.path / ".lock").open("a"))
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise OSError(f"another job is writing to {self.path}") from None
                except OSError as error:
                    raise layout.cannot_write(self.path, error) from None
                self._drop_partial_files()
                stack.callback(self._drop_partial_files)

            self.domain.on_first(take)
            yield

    def set_aside(self) -> Path | None:
        """Move the output to a new folder, unless it is that of this very job, now requeued."""

        def move() -> Path | None:
            job, restarts = os.environ.get("SLURM_JOB_ID"), os.environ.get("SLURM_RESTART_COUNT")
            requeued = int(restarts or 0) and files.manifest(self.path).get("job") == job
            if requeued or not (paths := files.output_paths(self.path)):
                return None
            folders = (self.path / f"previous-{n}" for n in itertools.count(1))
            folder = next(folder for folder in folders if not folder.exists())
            folder.mkdir()
            for path in paths:
                path.rename(folder / path.name)
            return folder

        return self.domain.on_first(move)

    def resume_point(self) -> tuple[Checkpoint | None, Mapping[str, Any] | None]:
        """The newest sound checkpoint and the records of the run, as far as there are any."""
        self.manifest = manifest = self.domain.on_first(lambda: files.manifest(self.path))
        paths = self.domain.on_first(lambda: files.checkpoint_paths(self.path))
        for path in reversed(paths):
            try:
                with self.domain.together():
                    checkpoint = open_file(path)
                if not isinstance(checkpoint, Checkpoint):
                    raise ValueError(f"{path} is named like a checkpoint, but is a snapshot")
                verify(self.domain, checkpoint)
            except DamagedFileError as error:
                self.damaged.add(path)
                if self.domain.backend.process == 0:
                    warnings.warn(f"{error}; trying the checkpoint before it", stacklevel=4)
                continue
            return checkpoint, {name: checkpoint.record(name) for name in ("settings", "initial")}
        used = self.domain.on_first(lambda: files.output_paths(self.path))
        if paths or (used and manifest.get("checkpointed", True)):
            raise ValueError(
                f"{self.path} holds output, but no sound checkpoint to resume. {_WAYS_OUT}"
            )
        return None, manifest or None

    def require_match(
        self, old: Mapping[str, Any], identity: Mapping[str, Any], initial: Any
    ) -> None:
        changes = changed(layout.ABSENT | old["settings"], identity) or signature.differences(
            old["initial"], initial, identity["dtype"], len(identity["cells"])
        )
        if changes:
            raise ValueError(
                f"{self.path} holds another run:\n  " + "\n  ".join(changes) + f"\n{_WAYS_OUT}. "
                "To branch, give one of its checkpoints as the initial data of a new directory"
            )

    def note(self, records: Mapping[str, Any], checkpointed: bool, ended: float = 0) -> None:
        """Until `checkpointed`, a killed run may begin again. One with none notes its end."""
        job = os.environ.get("SLURM_JOB_ID")
        manifest = {"format_version": layout.VERSION, "checkpointed": checkpointed, "job": job}
        ended = max(ended, self.manifest.get("ended", 0))
        text = json.dumps({**manifest, "ended": ended, **records})
        self.domain.on_first(lambda: layout.write_text(self.path / files.MANIFEST, text))

    def checkpoint(self, host: HostState, records: Mapping[str, Any]) -> None:
        def flush_history() -> None:
            if (self.path / files.HISTORY).exists():
                layout.sync(self.path / files.HISTORY)

        def prune() -> None:
            for damaged in self.damaged:
                damaged.replace(damaged.with_suffix(".damaged"))
            for old in files.checkpoint_paths(self.path)[:-_KEPT]:
                old.unlink()

        path = files.checkpoint_path(self.path, host.step)
        self.domain.on_first(flush_history)
        layout.write_checkpoint(host, path, records)
        self.damaged.discard(path)
        self.domain.on_first(prune)
        self.damaged.clear()

    def _drop_partial_files(self) -> None:
        for path in self.path.glob(f"{layout.PARTIAL}*"):
            path.unlink()


def changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return [
        f"{name}: was {old[name]}, now {value}" for name, value in new.items() if old[name] != value
    ]
