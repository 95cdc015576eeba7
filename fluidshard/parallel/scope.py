"""Which ranks this process works with: all of them, or those of one member of an ensemble."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fluidshard.parallel import launcher


@dataclass
class Member:
    """What the rest of the package needs to know of a running member, and has to tell it."""

    backend: Any  # an `MPI` on its ranks; None in a job of one process
    signals: list[str]  # that the ensemble has caught so far
    deserter: int | None = None  # a rank that has left while this one still needed it
    stops: dict[Path, tuple[int, str]] = field(default_factory=dict)  # of its unfinished runs


current: Member | None = None  # for all threads, as XLA calls MPI from its own


@contextlib.contextmanager
def inside(member: Member) -> Iterator[None]:
    global current  # noqa: PLW0603
    current = member
    try:
        yield
    finally:
        current = None


def backend() -> Any:
    """The running member's, if the job has several processes."""
    return current.backend if current else None


def rank() -> int:
    """Among the running member's ranks, or else among all."""
    return int(own.process) if (own := backend()) else launcher.detect().rank


def admit(group: Any, size: int) -> None:
    """Refuse to talk to a group of `size` ranks if some of them would never answer."""
    if not (current and current.backend) or size == 1:
        return
    if group is not current.backend.group:
        raise RuntimeError(
            "a member of an ensemble has only its own ranks, but this model, state or backend "
            "spans others; make it inside the member, with fs.MPI() or no parallel= at all"
        )
    if current.deserter is not None:
        deserted(current.deserter)


def deserted(rank: int) -> None:
    """Inside a member, a rank that has left fails that member alone."""
    if current:
        current.deserter = rank
        raise RuntimeError(f"rank {rank} has left the member, but its other ranks still need it")


def note_run(directory: Path, status: int, reason: str | None) -> None:
    """A member is unfinished as long as one of its runs is, whatever it returns."""
    if current and reason:
        current.stops[directory] = status, reason
    elif current:
        current.stops.pop(directory, None)
