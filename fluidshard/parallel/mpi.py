"""A block on each MPI rank."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from fluidshard.parallel import binding
from fluidshard.parallel.backend import Backend, BlockFunction
from fluidshard.parallel.layout import Layout, split_for


class MPI(Backend):
    """A block on each rank of a Cartesian communicator, with halos sent by mpi4py.

    Every rank of the communicator must make it, before JAX computes anything if there are GPUs.

    Args:
        comm: An mpi4py communicator; by default, the world.
        split: Blocks along each axis; by default, whatever sends the least.
        gpu_memory: "reserve" takes the rank's share of its GPU at once, and hides the other GPUs.
            "grow" leaves all of them visible, and takes memory only as it is used.
        direct: Whether MPI is handed the device's own buffers, rather than copies on the host. By
            default, on CPUs and wherever the library says that it is CUDA-aware.
    """

    def __init__(
        self,
        comm: Any = None,
        *,
        split: Sequence[int] | None = None,
        gpu_memory: str | None = None,
        direct: bool | None = None,
    ) -> None:
        from fluidshard.parallel import communicator

        self.group, self.split = communicator.group(comm), None if split is None else tuple(split)
        self.process, self.processes = self.group.rank, self.group.size
        binding.bind(self.share, gpu_memory, several=False)
        bound, devices = binding.current(), jax.local_devices()
        chosen = bound.gpus[0] if bound.gpus and not bound.hide_others else 0
        self.device = devices[chosen if devices[0].platform != "cpu" else 0]
        if len(devices) > 1 and self.device.platform != "cpu":
            jax.config.update("jax_default_device", self.device)
        if direct is None:
            direct = self.device.platform == "cpu" or communicator.cuda_aware()
        self.direct = direct

    def identity(self) -> tuple[Any, ...]:
        return self.group, self.split, self.direct

    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        split = split_for(cells, periodic, self.processes, self.split)
        return Layout.balanced(cells, periodic, split)

    def devices(self, layout: Layout) -> dict[int, Any]:
        return {self.process: self.device}

    def assemble(self, layout: Layout, pieces: Sequence[Any]) -> jax.Array:
        array: jax.Array = jax.device_put(pieces[0], self.device)
        return array

    def pieces(self, layout: Layout, array: jax.Array) -> list[jax.Array]:
        return [array]

    def map(self, layout: Layout, function: BlockFunction) -> BlockFunction:
        return function

    def exchange(
        self, layout: Layout, axis: int, down: jax.Array, up: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        swap = functools.partial(self.group.swap, layout, axis)
        from_above, from_below = self._call("exchange", swap, (down, up), self.direct)
        return from_above, from_below

    def maximum(self, layout: Layout, value: jax.Array) -> jax.Array:
        return self._reduce(self.group.maximum, value)

    def total(self, layout: Layout, value: jax.Array) -> jax.Array:
        return self._reduce(self.group.total, value)

    def all_to_all(self, layout: Layout, axes: tuple[int, ...], parts: jax.Array) -> jax.Array:
        send = functools.partial(self.group.all_to_all, layout, axes)
        return self._call("transpose", send, (parts,), self.direct)[0]

    def share(self, value: Any) -> list[Any]:
        with jax.profiler.TraceAnnotation("waiting"):
            return self.group.share(value)

    def write(
        self,
        path: Path,
        offset: int,
        shape: Sequence[int],
        slabs: Iterable[tuple[Sequence[int], Any]],
    ) -> None:
        """Through MPI-IO, which joins the ranks' short rows into long writes."""
        if self.processes == 1 or ":" in str(path):  # which MPI would take for a file system's name
            super().write(path, offset, shape, slabs)
        else:
            self.group.write(str(path), offset, shape, slabs)

    def _reduce(self, reduction: Callable[[np.ndarray], np.ndarray], value: jax.Array) -> jax.Array:
        def reduce(sent: Any, received: Any) -> None:
            received[0][...] = reduction(sent[0])

        if self.processes == 1:
            return value
        return self._call("reduce", reduce, (value,), self.device.platform == "cpu")[0]

    def _call(
        self,
        name: str,
        function: Callable[[Any, Any], None],
        arrays: Sequence[jax.Array],
        direct: bool,
    ) -> Sequence[jax.Array]:
        """Inside `jit`, call `function(sent, received)` with buffers that mpi4py can take.

        A profile knows the call by its `name`.
        """

        def on_device(context: Any, received: Any, *sent: Any) -> None:
            if self.device.platform == "cpu":
                function([np.asarray(b) for b in sent], [np.asarray(b) for b in received])
                return
            if status := _cuda().cuStreamSynchronize(ctypes.c_void_p(context.stream)):
                raise RuntimeError(f"cuStreamSynchronize failed with CUDA error {status}")
            function(sent, received)

        def on_host(*sent: Any) -> list[np.ndarray]:
            received = [np.empty(array.shape, array.dtype) for array in sent]
            function([np.asarray(array, order="C") for array in sent], received)
            return received

        shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in arrays]
        with jax.named_scope(f"mpi_{name}"):
            results: Sequence[jax.Array] = (
                buffer_callback(on_device, shapes, vmap_method="sequential")(*arrays)
                if direct
                else jax.pure_callback(on_host, shapes, *arrays, vmap_method="sequential")
            )
        return results


@functools.cache
def _cuda() -> Any:
    return ctypes.CDLL("libcuda.so.1")
