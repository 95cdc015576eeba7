"""How much memory a model needs, and refusing one that cannot fit."""

import functools
import math
import socket

import numpy as np

from fluidshard.domain import Domain, Setup
from fluidshard.parallel import resources
from fluidshard.stepper import Stepper


def marching(stepper: Stepper) -> int:
    """Peak bytes for one block during `evolve`: its input, and the blocks that it works in."""
    scheme, layout = stepper.setup.scheme, stepper.setup.domain.layout
    program, fields = stepper.program, len(scheme.fields)
    per_cell = fields * np.dtype(scheme.dtype).itemsize
    working = 3 * math.prod(program.frame.size) * per_cell + program.temporary_bytes(fields)
    return working * stepper.layout.count // layout.count + math.prod(layout.capacity) * per_cell


def at_least(setup: Setup) -> int:
    """What needs nothing traced: four states to march, or two in float64 and one to set up."""
    item = np.dtype(setup.scheme.dtype).itemsize
    return (
        math.prod(setup.domain.layout.capacity)
        * len(setup.scheme.fields)
        * max(4 * item, 16 + item)
    )


def require(setup: Setup, per_block: int) -> None:
    room = _room_per_block(setup.domain)
    if per_block > room:
        layout, cells = setup.domain.layout, " x ".join(map(str, setup.domain.grid.cells))
        blocks = f" on each of {layout.count} devices" if layout.count > 1 else ""
        raise MemoryError(
            f"{cells} cells need {size(per_block)} of memory{blocks}, but there is only "
            f'{size(room)}; use fewer cells, dtype="float32", or more nodes or GPUs'
        )


@functools.lru_cache(maxsize=64)
def _room_per_block(domain: Domain) -> int:
    """The least memory that any block has, so that all processes come to the same verdict."""
    devices = list(domain.backend.devices(domain.layout).values())
    hosts = domain.backend.share((socket.gethostname(), len(devices)))
    on_this_host = sum(blocks for name, blocks in hosts if name == socket.gethostname())
    room = resources.device_memory(devices[0]) or resources.host_memory(on_this_host, len(devices))
    return int(min(domain.backend.share(room)))


def size(count: float) -> str:
    """A number of bytes, for people."""
    power = min(int(math.log(max(count, 1), 1000)), 6)
    return f"{count / 1000**power:.3g} {' kMGTPE'[power].strip()}B"
