"""`fluidshard doctor`: what each rank has been given, and whether the ranks can talk."""

import itertools
import socket
import sys
import time
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import numpy as np
from typer import Exit, Option

import fluidshard
from fluidshard import cache, parallel
from fluidshard.cli.common import FAILED, console, plain_errors, print_rows
from fluidshard.parallel import MPI, Backend, ShardMap, binding, launcher, resources

_VALUES, _ROUNDS = 16384, 20


def doctor(
    backend: Annotated[str | None, Option(help="mpi, shardmap or autoshard.")] = None,
) -> None:
    """Show each rank's host, devices, cores, memory policy and MPI, and try a halo exchange."""
    with plain_errors():
        chosen = parallel.named(backend)
        ranks = chosen.share(_this_rank(chosen))
        right, seconds = _try_exchange(chosen if chosen.fusable else ShardMap())
    print_rows(
        {
            "versions": f"fluidshard {fluidshard.__version__}, jax {jax.__version__}",
            "launcher": launcher.detect().name or "none",
            "backend": f"{type(chosen).__name__} on {chosen.processes} process"
            + "es" * (chosen.processes > 1),
            "cache": str(cache.folder() or "none that is private and writable"),
        }
    )
    for number, facts in enumerate(ranks):
        console().print(f"rank {number}: " + "; ".join(facts), soft_wrap=True)
    verdict = (
        f"ok, {seconds * 1e6:.0f} µs for {_VALUES * 8 // 1024} KiB each way"
        if right
        else "WRONG VALUES"
    )
    console().print(f"halo exchange: {verdict}")
    if not right:
        raise Exit(FAILED)


def _this_rank(backend: Backend) -> list[str]:
    devices, bound = (
        [backend.device] if isinstance(backend, MPI) else jax.local_devices(),
        binding.current(),
    )
    gpus = [f"visible GPU {', '.join(map(str, bound.gpus))}"] if bound.gpus else []
    return [
        f"host {socket.gethostname()}",
        "devices " + ", ".join(f"{device.device_kind}:{device.id}" for device in devices),
        *gpus,
        f"cores {_ranges(resources.affinity()) or 'any'}, threads {resources.cores()}",
        f"memory policy: {bound.policy}",
        f"MPI library: {_mpi(backend)}",
    ]


def _mpi(backend: Backend) -> str:
    if backend.processes > 1 and "mpi4py.MPI" not in sys.modules:
        return "not used"
    try:
        from fluidshard.parallel import communicator
    except ImportError:
        return "none found"
    return f"{communicator.library()} ({'' if communicator.cuda_aware() else 'not '}CUDA-aware)"


def _ranges(numbers: Sequence[int]) -> str:
    runs = (
        [n for _, n in run]
        for _, run in itertools.groupby(enumerate(numbers), lambda p: p[1] - p[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _try_exchange(backend: Backend) -> tuple[bool, float]:
    """Pass each block's number round a ring, both ways."""
    layout = backend.layout((2**20, 1, 1), (True,) * 3)
    blocks = list(backend.devices(layout))
    numbers = backend.assemble(layout, [np.full(_VALUES, float(block)) for block in blocks])

    def swap(common: Any, own: jax.Array) -> Any:
        return common, backend.exchange(layout, 0, own, -own) if layout.count > 1 else (own, -own)

    exchange, times = jax.jit(backend.map(layout, swap)), []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        _, received = jax.block_until_ready(exchange(None, numbers))
        times.append(time.perf_counter() - start)
    right = all(
        (np.asarray(piece) == way * ((block + way) % layout.count)).all()
        for array, way in zip(received, (1, -1), strict=True)
        for block, piece in zip(blocks, backend.pieces(layout, array), strict=True)
    )
    return all(backend.share(right)), min(times)
