"""Results as bytes, to be sent to other ranks and kept on disk."""

import contextlib
import hashlib
import io
import pickle
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import parallel
from fluidshard.domain import Domain
from fluidshard.io import format as files
from fluidshard.state import State, distribute, on_host

_DIGEST = hashlib.sha256().digest_size


def pack(value: Any) -> bytes:
    """All of a member's ranks call this, as a state in the value is gathered from them."""
    buffer = io.BytesIO()
    _Packer(buffer, protocol=5).dump(value)
    return buffer.getvalue()


def portable(error: BaseException) -> BaseException | None:
    """A copy of an exception that pickles, if need be with nothing but its message."""
    for copy in (lambda: error, lambda: type(error)(str(error))):
        with contextlib.suppress(Exception):
            rebuilt: BaseException = pickle.loads(pickle.dumps(copy()))
            return rebuilt
    return None


def off_device(value: Any) -> Any:
    """How pickle is to rebuild a state or a JAX array anywhere; None for anything else."""
    if isinstance(value, State):
        if np.ndim(value.time):
            raise ValueError("a batch of states cannot be sent; return its fields, or a list")
        domain, fields = value.domain, [value._gathered(field) for field in value.physics.fields]
        shape = domain.grid, domain.layout.periodic, domain.walls
        rest = value.time, value.step, value.units, value.physics, value.repairs, value.memory
        return _state, (*shape, fields, *on_host(rest))
    if isinstance(value, jax.Array) and not jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return np.array, (np.asarray(value),)
    return None


class _Packer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return off_device(value) or NotImplemented


def _state(
    grid: Any,
    periodic: Any,
    walls: Any,
    arrays: Any,
    time: Any,
    step: Any,
    units: Any,
    physics: Any,
    *kept: Any,
) -> State:
    backend = parallel.alone()
    domain = Domain(grid, backend, backend.layout(grid.shape, periodic), walls)
    pairs = zip(physics.fields, arrays, strict=True)
    fields = {field.name: distribute(domain, field, [array]) for field, array in pairs}
    return State(fields, jnp.asarray(time), jnp.asarray(step), units, physics, domain, *kept)


def save(path: Path, data: bytes) -> None:
    """The checksum goes last, where pickle does not look."""
    partial = files.hidden(path)
    try:
        with files.writing(path), partial.open("wb") as file:
            file.writelines([data, hashlib.sha256(data).digest()])
        files.publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def saved(path: Path) -> bytes | None:
    """What `save` wrote, unless it is missing or damaged."""
    content = path.read_bytes() if path.exists() else b""
    data = content[:-_DIGEST]
    return data if hashlib.sha256(data).digest() == content[-_DIGEST:] else None
