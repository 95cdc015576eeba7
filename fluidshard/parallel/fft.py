"""The FFT of a real array that is spread over blocks."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.parallel.backend import Backend
from fluidshard.parallel.layout import Layout
from fluidshard.parallel.routes import best_route
from fluidshard.parallel.transposes import Spread, resized

_BATCH = {"cpu": 2**16}  # values of a padded transform at a time, so that they stay in cache
_LARGE_BATCH = 2**24


class Transform:
    """A transform of `lengths`, which exceed the cells along axes that are padded with zeros.

    Its methods work on one block, inside `Backend.by_block`. A block's *modes* have their axes in
    `order`, and so lie as the last transform leaves them.
    """

    def __init__(self, backend: Backend, layout: Layout, lengths: Sequence[int]) -> None:
        self.backend, self.layout, self.lengths = backend, layout, tuple(lengths)
        self.padded, route = self.lengths != layout.cells, best_route(layout, self.lengths)
        if self.padded and route.halved is None and len(route.left) > 1:
            route = route.transformed(route.left[-1:])  # which leaves an axis to take batches of
        end = route.transformed(route.left)
        self.route, self.spreads, self.halved = route, end.spreads, end.halved
        self.order = (*(axis for axis in range(3) if axis not in route.left), *route.left)
        self._last = {axis: self.order.index(axis) - 3 for axis in route.left}

    def runs(self) -> np.ndarray:
        """The start and stop of the modes along x, y and z, for each block."""
        return _runs(self.spreads, self.layout)

    def indices(self, block: Any, xp: Any = jnp) -> list[Any]:
        """The index along x, y and z of a block's modes. Its padding repeats the highest."""
        indices = []
        for axis, (start, _) in enumerate(xp.asarray(self.runs())[block]):
            spread = self.spreads[axis]
            index = xp.minimum(start + xp.arange(spread.room), spread.length - 1)
            indices.append(index.reshape([-1 if a == axis else 1 for a in self.order]))
        return indices

    def cleared(self, array: jax.Array, block: jax.Array) -> jax.Array:
        """With zeros past the block's cells."""
        counts = np.diff(_runs(Spread.of(self.layout), self.layout))[..., 0]
        for axis in np.flatnonzero(counts.min(0) < array.shape).tolist():
            index = lax.broadcasted_iota(np.int32, array.shape, axis)
            array = jnp.where(index < jnp.asarray(counts)[block, axis], array, 0)
        return array

    def modes(self, array: jax.Array) -> jax.Array:
        return self._modes(array, self._forward)

    def even_modes(self, array: jax.Array) -> jax.Array:
        """The real modes of the array plus its mirror images about index 0 of each axis."""

        def cosines(array: jax.Array, axes: dict[int, int]) -> jax.Array:
            for axis, place in axes.items():
                array = 2 * self._forward(array, {axis: place}).real
            return array

        return self._modes(array, cosines)

    def filtered(self, array: jax.Array, factor: jax.Array) -> jax.Array:
        """The array whose modes are `factor` times those of `array`."""

        def there_and_back(array: jax.Array, factor: jax.Array) -> jax.Array:
            return self._backward(self._forward(array, self._last) * factor, self._last)

        array = self._in_batches(there_and_back, self._outward(array, self._forward), factor)
        array = array.transpose(np.argsort(self.order))
        for axes, transpose in reversed(self.route.legs):
            array = transpose.backward(self.backend, array) if transpose else array
            array = self._backward(array, {axis: axis for axis in axes})
        return array

    def _modes(self, array: jax.Array, transform: Callable[..., jax.Array]) -> jax.Array:
        return self._in_batches(lambda a: transform(a, self._last), self._outward(array, transform))

    def _outward(self, array: jax.Array, transform: Callable[..., jax.Array]) -> jax.Array:
        for axes, transpose in self.route.legs:
            array = transform(array, {axis: axis for axis in axes})
            array = transpose.forward(self.backend, array) if transpose else array
        return array.transpose(self.order)

    def _in_batches(self, function: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
        """Apply the last transforms, without ever holding the whole of a padded array."""
        if not self.padded:
            return function(*arrays)
        lead = arrays[0].shape[: -len(self._last)]
        platform = next(iter(self.backend.devices(self.layout).values())).platform
        size = _BATCH.get(platform, _LARGE_BATCH) // math.prod(self.lengths[a] for a in self._last)
        rows = [array.reshape(-1, *array.shape[len(lead) :]) for array in arrays]
        size = max(1, min(size, len(rows[0])))
        result: jax.Array = lax.map(lambda row: function(*row), rows, batch_size=size)
        return result.reshape(*lead, *result.shape[1:])

    def _passes(self, axes: dict[int, int]) -> list[dict[int, int]]:
        """One axis at a time skips the rows of zeros; without any, all at once is faster."""
        if self.padded:
            return [{axis: axes[axis]} for axis in reversed(axes)]
        return [axes] if axes else []

    def _forward(self, array: jax.Array, axes: dict[int, int]) -> jax.Array:
        """`axes` says where in the array each axis to be transformed lies."""
        for some in self._passes(axes):
            transform = jnp.fft.rfftn if self.halved in some else jnp.fft.fftn
            array = transform(array, [self.lengths[axis] for axis in some], [*some.values()])
        return array

    def _backward(self, array: jax.Array, axes: dict[int, int]) -> jax.Array:
        for some in reversed(self._passes(axes)):
            transform = jnp.fft.irfftn if self.halved in some else jnp.fft.ifftn
            array = transform(array, [self.lengths[axis] for axis in some], [*some.values()])
            for axis, place in some.items():
                array = resized(array, place % array.ndim, self.layout.cells[axis])
        return array


def _runs(spreads: Sequence[Spread], layout: Layout) -> np.ndarray:
    return np.stack([spread.runs_by_block(layout.split) for spread in spreads], 1)


def signed(index: Any, length: int) -> Any:
    """The waves across the box of the mode at an index. Nyquist's are negative, as in NumPy."""
    return (index + length // 2) % length - length // 2


def fast_length(least: int) -> int:
    """The first length from `least` on with no prime factor above 5."""
    length = least
    while 30 ** length.bit_length() % length:
        length += 1
    return length
