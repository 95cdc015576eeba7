"""Spreading blocks of a grid over devices and processes."""

import jax

from fluidshard.parallel import launcher, scope
from fluidshard.parallel.auto_shard import AutoShard
from fluidshard.parallel.backend import Backend
from fluidshard.parallel.mpi import MPI
from fluidshard.parallel.shard_map import ShardMap

BACKENDS = {"mpi": MPI, "shardmap": ShardMap, "autoshard": AutoShard}
_defaults: list[Backend] = []


def default() -> Backend:
    """`MPI` under a launcher with several ranks, else `ShardMap` on all devices."""
    own: Backend | None = scope.backend()
    if own:
        return own
    if not _defaults:
        several = launcher.detect().size > 1 and not jax.distributed.is_initialized()
        _defaults.append(MPI() if several else ShardMap())
    return _defaults[0]


def alone() -> Backend:
    """A backend on one device of this process, whatever the other processes are doing."""
    if launcher.detect().size == 1:
        return ShardMap(1)
    from fluidshard.parallel import communicator

    return MPI(communicator.MPI.COMM_SELF)


def key_of(name: str | type) -> str:
    """The key in `BACKENDS` of a name however it is spelt, or of a class."""
    key = "".join(filter(str.isalnum, str(getattr(name, "__name__", name)).lower()))
    if key not in BACKENDS:
        raise ValueError(f"unknown backend {name!r}; choose from {', '.join(BACKENDS)}")
    return key


def named(name: str | None) -> Backend:
    backend: Backend = default() if name is None else BACKENDS[key_of(name)]()
    return backend
