"""Starting `jax.distributed` from what the launcher provides, and sharing values through it."""

import atexit
import functools
import itertools
import os
import pickle
import socket
from typing import Any

import jax
from jax._src import distributed
from jax._src.xla_bridge import backends_are_initialized

from fluidshard.parallel import binding, failure, launcher, scope

_FOR_EVER = 30 * 86_400_000  # milliseconds; a dead process is found by its heartbeat instead
_CHUNK = 1 << 20  # bytes per entry of the coordinator's store
_rounds = itertools.count()


def start(gpu_memory: str | None) -> None:
    launch, member = launcher.detect(), scope.backend()
    if member and (member.processes > 1 or count() > 1):
        raise ValueError(
            "ShardMap and AutoShard would span all the processes of the job, but a member of an "
            "ensemble has only its own; use fs.MPI(), or no parallel= at all"
        )
    if launch.size > 1 and not member and not jax.distributed.is_initialized():
        if backends_are_initialized():
            raise RuntimeError(
                "JAX has already started on this process alone, so it can no longer join the "
                "others; make the backend, as in fs.ShardMap(), before computing anything"
            )
        failure.abort_on_uncaught_errors()
        address = os.environ.get("JAX_COORDINATOR_ADDRESS") or _coordinator(launch)
        host, _, port = address.rpartition(":")
        alone = launch.local_size == launch.size and host in ("127.0.0.1", "localhost")
        # The service would swallow SIGTERM, with which a batch queue asks a job to stop.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(
            address,
            launch.size,
            launch.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS")
            or (f"127.0.0.1:{port}" if alone else None),
        )
    if count() > 1:
        _watch()
    binding.bind(share, gpu_memory, several=True)


def count() -> int:
    return int(distributed.global_state.num_processes or 1)


def rank() -> int:
    return int(distributed.global_state.process_id)


def share(value: Any) -> list[Any]:
    """Every process's value, by way of process 0."""
    if count() == 1:
        return [value]
    scope.admit(None, count())
    left, values = _round((None, value))
    if left is not None:
        failure.deserted(left)
    return values


def _coordinator(launch: launcher.Launch) -> str:
    one_node = launch.local_size == launch.size
    if launch.name == "SLURM":  # which then needs no MPI
        host, _, port = launcher.slurm_coordinator().rpartition(":")
        return f"{'127.0.0.1' if one_node else host}:{port}"
    from fluidshard.parallel import communicator

    address = None
    if launch.rank == 0:
        with socket.create_server(("127.0.0.1" if one_node else "", 0)) as probe:
            address = (
                f"{'127.0.0.1' if one_node else socket.gethostname()}:{probe.getsockname()[1]}"
            )
    return str(communicator.group(None).share(address)[0])


@functools.cache
def _watch() -> None:
    """On exit, answer the next round with "gone". That is harmless if the others are too."""
    failure.abort_on_uncaught_errors()
    atexit.register(lambda: jax.distributed.is_initialized() and _round((rank(), None)))


@functools.partial(jax.profiler.annotate_function, name="waiting")
def _round(entry: tuple[int | None, Any]) -> tuple[int | None, list[Any]]:
    client, number = distributed.global_state.client, next(_rounds)
    assert client is not None

    def put(name: object, value: Any) -> None:
        data = pickle.dumps(value)
        starts = range(0, len(data), _CHUNK)
        for i, start in enumerate(starts):
            more = bytes([i + 1 < len(starts)])
            client.key_value_set_bytes(
                f"fluidshard/{number}/{name}/{i}", more + data[start : start + _CHUNK]
            )

    def get(name: object) -> Any:
        parts: list[bytes] = []
        while not parts or parts[-1][0]:
            key = f"fluidshard/{number}/{name}/{len(parts)}"
            parts.append(client.blocking_key_value_get_bytes(key, _FOR_EVER))
        return pickle.loads(b"".join(part[1:] for part in parts))

    if rank():
        put(rank(), entry)
        entries = get("all")
    else:
        entries = [entry, *map(get, range(1, count()))]
        put("all", entries)
        if number:  # everyone has come to this round, so has read the last
            client.key_value_delete(f"fluidshard/{number - 1}/")
    return next((left for left, _ in entries if left is not None), None), [v for _, v in entries]
