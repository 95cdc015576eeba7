"""What the backends on a mesh of JAX devices have in common."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fluidshard.parallel import processes
from fluidshard.parallel.backend import Backend
from fluidshard.parallel.layout import COMFORTABLE, Layout, choose_split, split_for, thinnest

MESH_AXES = ("x", "y", "z")
STACKED = PartitionSpec(MESH_AXES)  # how a distributed array is sharded


class MeshBackend(Backend):
    """Under a launcher it spans all processes, and each must make it before JAX computes anything.

    Args:
        devices: JAX devices, or how many to take. By default all, or as many as leave each block
            four cells thick.
        split: Blocks along each axis; by default, whatever sends the least.
        gpu_memory: "reserve" takes a process's share of GPU memory at once, and "grow" only as it
            is used.
    """

    def __init__(
        self,
        devices: int | Sequence[Any] | None = None,
        *,
        split: Sequence[int] | None = None,
        gpu_memory: str | None = None,
    ) -> None:
        processes.start(gpu_memory)
        self.process, self.processes = processes.rank(), processes.count()
        self.split = None if split is None else tuple(split)
        self.optional = devices is None and split is None and self.processes == 1
        if devices is None and split is not None:
            devices = int(np.prod(split))
        if isinstance(devices, int | np.integer):
            if not 1 <= devices <= jax.device_count():
                raise ValueError(
                    f"{devices} devices were asked for, but JAX has {jax.device_count()}; on CPUs, "
                    f"JAX_NUM_CPU_DEVICES={devices} in the environment makes that many"
                )
            devices = jax.devices()[:devices]
        self.all = tuple(jax.devices() if devices is None else devices)
        if len({device.process_index for device in self.all}) != self.processes:
            raise ValueError(f"the devices must include some of each of {self.processes} processes")

    def identity(self) -> tuple[Any, ...]:
        return self.all, self.split, self.optional

    def choose_split(self, cells: Sequence[int], periodic: Sequence[bool]) -> tuple[int, ...]:
        if not self.optional:
            return split_for(cells, periodic, len(self.all), self.split)
        splits = (choose_split(cells, periodic, n) for n in range(len(self.all), 0, -1))
        return next(split for split in splits if thinnest(cells, split) >= COMFORTABLE)

    def mesh(self, layout: Layout) -> Mesh:
        return Mesh(np.reshape(self.all[: layout.count], layout.split), MESH_AXES)

    def devices(self, layout: Layout) -> dict[int, Any]:
        devices = enumerate(self.all[: layout.count])
        return {i: device for i, device in devices if device.process_index == jax.process_index()}

    def assemble(self, layout: Layout, pieces: Sequence[Any]) -> jax.Array:
        if any(isinstance(piece, jax.core.Tracer) for piece in pieces):
            return jnp.concatenate(pieces)
        with jax.ensure_compile_time_eval():
            placed: list[jax.Array] = jax.device_put(
                list(pieces), list(self.devices(layout).values())
            )
            if layout.count == 1:
                return placed[0]
            shape = (layout.count * len(pieces[0]), *pieces[0].shape[1:])
            sharding = NamedSharding(self.mesh(layout), STACKED)
            return jax.make_array_from_single_device_arrays(shape, sharding, placed)

    def pieces(self, layout: Layout, array: jax.Array) -> list[jax.Array]:
        if layout.count == 1:
            return [array]
        array = jax.device_put(array, NamedSharding(self.mesh(layout), STACKED))
        shards = {shard.device: shard.data for shard in array.addressable_shards}
        return [shards[device] for device in self.devices(layout).values()]

    def all_to_all(self, layout: Layout, axes: tuple[int, ...], parts: jax.Array) -> jax.Array:
        received: jax.Array = jax.lax.all_to_all(
            parts, tuple(MESH_AXES[axis] for axis in axes), 0, 0, tiled=True
        )
        return received

    def share(self, value: Any) -> list[Any]:
        return processes.share(value)
