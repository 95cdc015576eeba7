"""Poisson's equation and other convolutions, by a distributed FFT inside the time loop."""

import functools
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import green
from fluidshard.domain import Domain
from fluidshard.fields import relative, slabs, slices
from fluidshard.parallel.fft import Transform, fast_length, signed

Isolated = bool | Sequence[bool]  # for all axes, or for each


class Tables(eqx.Module):
    """What a solve needs on each block, to be passed through `Backend.map` as its own."""

    block: jax.Array  # its number
    green: jax.Array | None  # the modes of the Green's function
    isolated: tuple[int, ...] = eqx.field(static=True)


class Traffic(NamedTuple):
    transposes: int
    bytes: int  # that leave each block


class Fourier:
    """Made outside `jit`. `poisson` and `convolve` are called inside `Backend.map`.

    They take one block's cells `[x, y, z]`, with anything past its extent, and return the like with
    zeros there. XLA orders MPI's messages by their data alone, so of two calls, or of a call and a
    halo exchange, one must depend on the other.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain, self.backend, self.layout = domain, domain.backend, domain.layout
        self.grid = grid = domain.grid
        self.narrowest = min(grid.spacing[axis] for axis in grid.axes)
        self._widths = {axis: grid.spacing[axis] / self.narrowest for axis in grid.axes}
        # There is no other axis to transpose a line with, but Poisson's equation needs none.
        self._line = len(grid.axes) == 1 and self.layout.count > 1
        self._warm_up = functools.cache(self._time_transposes)

    def tables(self, isolated: Isolated = False, dtype: Any = "float64") -> Tables:
        """For `poisson` with these boundaries, and for `convolve`. All processes must call it."""
        axes = self._isolated(isolated)
        transform = self._transform(axes)

        def modes(block: jax.Array, *sampled: jax.Array) -> jax.Array:
            if sampled:
                return transform.even_modes(*sampled).astype(dtype)
            indices, axis = transform.indices(block.reshape(())), axes[0] if axes else None
            factor = green.lattice_modes(indices, transform.lengths, self._widths, axis)
            return factor.astype(dtype)

        with jax.core.eval_context():
            arrays = [self._numbers()]
            if self._line:
                return Tables(arrays[0], None, axes)
            arrays += [self._distributed(self._sampled_green)] if len(axes) > 1 else []
            self.backend.share(None)  # a process that has left is noticed here, not waited for
            return Tables(arrays[0], jax.block_until_ready(self._run(modes)(*arrays)), axes)

    def poisson(self, source: jax.Array, isolated: Isolated, tables: Tables) -> jax.Array:
        """The potential whose Laplacian is `source`, over the square of the narrowest cell width.

        On a periodic grid the mean is dropped. Along isolated axes there is no source outside the
        box. With one of those at most, the second-order Laplacian is inverted exactly; otherwise
        the result is the potential in free space of uniform cells.
        """
        if (axes := self._isolated(isolated)) != tables.isolated:
            raise ValueError(f"these tables were not made for isolated={isolated!r}")
        transform = self._transform(axes)

        def solve(source: jax.Array, block: jax.Array, modes: Any) -> jax.Array:
            source = transform.cleared(source, block := block.reshape(()))
            if self._line:
                return transform.cleared(self._along_line(source, block, bool(axes)), block)
            return transform.filtered(source, modes.astype(source.dtype))

        return self.backend.by_block(
            self.layout, solve, self._checked(source), tables.block, tables.green
        )

    def convolve(
        self, field: jax.Array, multiplier: Callable[[Any, Any, Any], Any], tables: Tables
    ) -> jax.Array:
        """The real part of `ifftn(multiplier(kx, ky, kz) * fftn(field))`, on a periodic box.

        The wavenumbers are 2π over the wavelength, as float64 arrays that broadcast together. Those
        of absent axes are 0. The multiplier must work element by element. A grid that varies along
        only one axis is transformed whole, on one device.
        """
        transform = self._transform(())

        def solve(field: jax.Array, block: jax.Array) -> jax.Array:
            indices = transform.indices(block := block.reshape(()))
            # Only half of the modes are held. Each stands for its mirror image as well.
            here, mirrored = (
                jnp.asarray(multiplier(*self._wavenumbers([sign * i for i in indices])))
                for sign in (1, -1)
            )
            shape = np.broadcast_shapes(*map(np.shape, indices))
            if here.ndim not in (0, 3) or any(
                n not in (1, m) for n, m in zip(here.shape, shape, strict=False)
            ):
                raise ValueError(
                    "the multiplier must give one factor for each wavenumber; it gave shape "
                    f"{here.shape} for {shape}"
                )
            dtype = np.result_type(field.dtype, np.complex64 if jnp.iscomplexobj(here) else "f4")
            factor = ((here + mirrored.conj()) / 2).astype(dtype)
            return transform.filtered(transform.cleared(field, block), factor)

        return self.backend.by_block(self.layout, solve, self._checked(field), tables.block)

    def traffic(self, isolated: Isolated = False, dtype: Any = "float64") -> Traffic:
        """What one call of `poisson` sends, there and back."""
        if self._line:
            return Traffic(0, (self.layout.count - 1) * green.MOMENTS * 8)
        route = self._transform(self._isolated(isolated)).route
        return Traffic(2 * len(route.transposes), 2 * route.sent * np.dtype(dtype).itemsize)

    def warm_up(self, isolated: Isolated = False, dtype: Any = "float64") -> float:
        """Make a solve's transposes once, so that the devices are connected before it is timed.

        Returns the seconds that this took the first time. All processes must call it, and before
        `tables`, which would otherwise make the connections.
        """
        return self._warm_up(self._isolated(isolated), np.dtype(dtype))

    def _time_transposes(self, isolated: tuple[int, ...], dtype: np.dtype) -> float:
        route = self._transform(isolated).route
        if self._line or not route.transposes:
            return 0.0

        def send(token: jax.Array) -> jax.Array:
            for transpose, numbers in zip(route.transposes, route.numbers, strict=True):
                parts = jnp.full((transpose.message_shape[0], numbers), token.reshape(()), dtype)
                parts = self.backend.all_to_all(self.layout, transpose.group, parts)
                token = parts.max().reshape(1, 1, 1)
            return token

        with jax.core.eval_context():
            numbers = self._numbers()
            program = self._run(send).lower(numbers).compile()
            self.backend.share(None)
            started = time.perf_counter()
            jax.block_until_ready(program(numbers))
        return float(max(self.backend.share(time.perf_counter() - started)))

    def _along_line(self, source: jax.Array, block: jax.Array, isolated: bool) -> jax.Array:
        (axis,), cells = self.grid.axes, self.grid.size

        def tell(moments: jax.Array) -> jax.Array:
            copies = jnp.tile(moments, (self.layout.count, 1))
            return self.backend.all_to_all(self.layout, (axis,), copies)

        x = jnp.asarray(self.layout.cuts[axis])[block] + jnp.arange(source.size, dtype=float)
        period = None if isolated else cells
        potential = green.line_potential(source.ravel(), x - cells / 2, period, block, tell)
        return jnp.asarray(potential, source.dtype).reshape(source.shape)

    def _isolated(self, isolated: Isolated) -> tuple[int, ...]:
        flags = np.asarray(isolated)
        if flags.dtype != bool or flags.shape not in ((), (self.grid.ndim,), (3,)):
            raise ValueError(
                f"isolated must be True or False, or one of them for each axis, not {isolated!r}"
            )
        axes = tuple(axis for axis in self.grid.axes if (flags[axis] if flags.ndim else flags))
        if 1 < len(axes) < len(self.grid.axes):
            raise ValueError(
                "there is no Poisson solver for two isolated axes and a periodic one; isolate one "
                "axis, or all three"
            )
        return axes

    def _transform(self, isolated: tuple[int, ...]) -> Transform:
        cells = enumerate(self.grid.shape)
        lengths = [2 * fast_length(n) if axis in isolated else n for axis, n in cells]
        return Transform(self.backend, self.layout, lengths)

    def _wavenumbers(self, indices: Sequence[Any]) -> list[Any]:
        """Those of the modes at some indices along x, y and z."""
        spacing = (*self.grid.spacing, 1.0, 1.0)
        return [
            signed(index, n) * (2 * np.pi / (n * width))
            for index, n, width in zip(indices, self.grid.shape, spacing, strict=False)
        ]

    def _checked(self, array: jax.Array) -> jax.Array:
        shape = self.backend.stepping(self.layout).capacity
        if array.shape != shape or array.dtype not in (np.float32, np.float64):
            raise ValueError(
                f"a transform takes a block of float32 or float64 of shape {shape}, not "
                f"{array.dtype} of shape {array.shape}"
            )
        return array

    def _sampled_green(self, block: int) -> np.ndarray:
        """At each cell's offset from the first; halved where a mirror image will fall on it."""
        box, axes, widths = self.layout.box(block), self.grid.axes, [*self._widths.values()]
        far = max(self.grid.cells[axis] * width for axis, width in self._widths.items())
        values = np.zeros(self.layout.capacity)
        for slab in slabs(box) if all(box) else ():
            offsets = [np.ix_(*slab)[axis] for axis in axes]
            weight = math.prod(np.where(offset, 1, 0.5) for offset in offsets)
            potential = green.cell_potential(offsets, widths, far)
            values[slices(relative(slab, box))] = weight * potential
        return values

    def _numbers(self) -> jax.Array:
        return self._distributed(lambda block: np.full((1, 1, 1), block, np.int32))

    def _distributed(self, piece: Callable[[int], np.ndarray]) -> jax.Array:
        array = self.backend.assemble(self.layout, [piece(block) for block in self.domain.blocks])
        stepped: jax.Array = jax.jit(lambda a: self.backend.to_stepping(self.layout, a))(array)
        return stepped

    def _run(self, function: Callable[..., jax.Array]) -> Any:
        """A function of one block's arrays, for distributed ones outside `jit`."""

        def on_block(_: None, own: Any) -> tuple[None, jax.Array]:
            return None, self.backend.by_block(self.layout, function, *own)

        return jax.jit(lambda *arrays: self.backend.map(self.layout, on_block)(None, arrays)[1])
