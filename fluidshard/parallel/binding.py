"""Which GPUs and cores of its node a process takes, and how much GPU memory."""

import os
import socket
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax._src.xla_bridge import backends_are_initialized

from fluidshard.parallel import launcher, resources

_FRACTIONS = (
    "XLA_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
)  # JAX refuses both at once
WHOLE = 0.9  # of a GPU's memory; the driver, NCCL and MPI need the rest
POLICIES = ("reserve", "grow")


class Peer(NamedTuple):
    """What one process on a node can see."""

    gpus: tuple[str, ...]
    cores: tuple[int, ...]


class Binding(NamedTuple):
    gpus: tuple[int, ...] = ()  # to compute on, numbered among the visible ones
    hide_others: bool = False
    cores: tuple[int, ...] = ()  # to be confined to; none to stay as launched
    environment: tuple[tuple[str, str], ...] = ()
    policy: str = "host memory"


def visible_gpus(environment: Mapping[str, str], nodes: Sequence[str]) -> tuple[str, ...]:
    """Names that tell GPUs apart across processes, given the device nodes that this one can open.

    Under `--gpus-per-task`, every task calls its own GPU "0", and only the nodes differ.
    """
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return tuple(nodes)
    names = []
    for name in map(str.strip, environment["CUDA_VISIBLE_DEVICES"].split(",")):
        if not name.isdigit() and not name.startswith(("GPU-", "MIG-")):
            break  # as CUDA does
        names.append(nodes[int(name)] if name.isdigit() and int(name) < len(nodes) else name)
    return tuple(names)


def plan(
    me: int, peers: Sequence[Peer], environment: Mapping[str, str], memory: str, several: bool
) -> Binding:
    """Share a node out among `peers`, of which this process is number `me`.

    With `several`, a process takes all of its share of the GPUs; otherwise only one.
    """

    def turn(what: str) -> tuple[int, int]:
        """This process's place among those that see what it sees, and their number."""
        alike = [
            i for i, peer in enumerate(peers) if getattr(peer, what) == getattr(peers[me], what)
        ]
        return alike.index(me), len(alike)

    (place, rivals), cores = turn("cores"), peers[me].cores
    binding = Binding()
    if rivals > 1 and cores and not environment.get("OMP_NUM_THREADS"):
        each, first = max(1, len(cores) // rivals), place * len(cores) // rivals
        binding = Binding(cores=cores[first : first + each])
    if not (count := len(peers[me].gpus)) or environment.get("JAX_PLATFORMS") == "cpu":
        return binding

    place, rivals = turn("gpus")
    firsts = [i * count // rivals if several or rivals > count else i for i in range(rivals)]
    gpus = tuple(range(firsts[place], firsts[place] + (max(1, count // rivals) if several else 1)))
    sharing = firsts.count(firsts[place])
    if "JAX_CUDA_VISIBLE_DEVICES" in environment:
        gpus = ()
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if memory == "grow" else {}
    if not any(name in environment for name in _FRACTIONS):
        settings[_FRACTIONS[0]] = f"{WHOLE / (1 if memory == 'grow' else sharing):.3f}"
    settings = {name: value for name, value in settings.items() if name not in environment}
    final = {**environment, **settings}
    grows = final.get("XLA_PYTHON_CLIENT_PREALLOCATE", "").lower() in ("false", "0")
    fraction = next(final[name] for name in _FRACTIONS if name in final)
    return binding._replace(
        gpus=gpus,
        hide_others=bool(gpus) and (several or memory != "grow"),
        environment=tuple(settings.items()),
        policy=f"{'grows up to' if grows else 'reserves'} {float(fraction):.0%} of a GPU"
        + (f" that {sharing} ranks share" if sharing > 1 else " of its own"),
    )


class _Bound:
    """A process is bound once, by the first backend that is made in it."""

    binding: Binding | None = None
    memory: str | None = None


def current() -> Binding:
    return _Bound.binding or Binding()


def bind(share: Callable[[Any], list[Any]], memory: str | None, several: bool) -> None:
    """Bind this process. It works only before JAX has computed anything."""
    if memory not in (None, *POLICIES):
        raise ValueError(f'gpu_memory must be "reserve" or "grow", not {memory!r}')
    launch, host = launcher.detect(), socket.gethostname()
    mine = Peer(visible_gpus(os.environ, _openable_gpus()), resources.affinity())
    everyone = share((host, launch.local_rank, os.getpid(), mine))
    if _Bound.binding is not None:
        if memory not in (None, _Bound.memory) and mine.gpus:
            raise ValueError(f'this process runs with gpu_memory="{_Bound.memory}" already')
        return
    if launch.name is None and len(everyone) == 1 and memory is None:
        return  # a notebook or a plain script keeps JAX's own defaults
    here = sorted(entry[1:] for entry in everyone if entry[0] == host)
    if len(here) < launch.local_size:  # take the ranks outside the communicator to be like this one
        known = {rank: peer for rank, _, peer in here}
        me, peers = launch.local_rank, [known.get(i, mine) for i in range(launch.local_size)]
    else:
        me, peers = [pid for _, pid, _ in here].index(os.getpid()), [peer for *_, peer in here]
    _Bound.memory = memory or "reserve"
    binding = plan(me, peers, os.environ, _Bound.memory, several)
    if binding.cores:
        os.sched_setaffinity(0, binding.cores)
    if backends_are_initialized() and mine.gpus:
        binding = binding._replace(hide_others=False, policy="JAX's own, as it had started already")
        if len(peers) > 1 or memory:
            warnings.warn(
                "JAX has computed something before fluidshard could share out GPU memory; make "
                "the backend, as in fs.MPI(), at the top of the script",
                stacklevel=4,
            )
    else:
        os.environ.update(binding.environment)
        if binding.hide_others:
            jax.config.update("jax_cuda_visible_devices", ",".join(map(str, binding.gpus)))
    _Bound.binding = binding


def usable_gpus() -> tuple[str, ...]:
    """Those in sight of this process, unless JAX is told to keep to the CPU. It starts nothing."""
    on_cpu = os.environ.get("JAX_PLATFORMS") == "cpu"
    return () if on_cpu else visible_gpus(os.environ, _openable_gpus())


def _openable_gpus() -> list[str]:
    """Control groups hide GPUs by refusing to open them."""
    nodes = []
    for node in sorted(Path("/dev").glob("nvidia[0-9]*"), key=lambda node: (len(node.name), node)):
        try:
            os.close(os.open(node, os.O_RDONLY))
        except OSError:
            continue
        nodes.append(node.name)
    return nodes
