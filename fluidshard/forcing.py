"""What sources and boundary functions need before a stage: fields, means and ghosts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import hooks
from fluidshard.domain import Setup
from fluidshard.fields import squeezed
from fluidshard.fourier import Fourier
from fluidshard.halos import Halo, Place, after
from fluidshard.parallel.layout import Layout
from fluidshard.scheme import Stencils, digit_bits
from fluidshard.stages import Care, Scalars
from fluidshard.stencil.graph import Results, Stencil
from fluidshard.stencil.program import Program, along


class Forcing:
    """Its methods run inside `Backend.map`, but for `tables`."""

    def __init__(
        self,
        setup: Setup,
        stencils: Stencils,
        program: Program,
        layout: Layout,
        halo: Callable[..., Halo],
    ) -> None:
        self.setup, self.stencils, self.program, self.halo = setup, stencils, program, halo
        self.layout, self.fourier = layout, Fourier(setup.domain)
        self.warm_up_seconds = 0.0

    def tables(self) -> dict[str, Any]:
        """What the FFTs need on each block. All processes must call it."""
        kinds, dtype = list(dict.fromkeys(self.stencils.transforms)), self.setup.scheme.dtype
        self.warm_up_seconds = sum(self.fourier.warm_up(isolated, dtype) for isolated in kinds)
        return {str(isolated): self.fourier.tables(isolated, dtype) for isolated in kinds}

    def fill_sides(
        self, halo: Halo, block: Any, spare: Any, place: Place, scalars: Scalars, extent: Any
    ) -> tuple[Any, Any]:
        """Apply the boundary functions, by way of `spare`: no kernel writes what it reads."""
        for (axis, side), (values, copy) in self.stencils.sides.items():
            where = place, scalars, extent * place.sides[2 * axis + side]
            if self.program.in_place:
                (spare,), *_ = self._apply(values, {"previous": block}, *where, spare)
                (block,), *_ = self._apply(copy, {"previous": spare}, *where, block)
            else:
                (block,), *_ = self._apply(values, {"previous": block}, *where, block)
        return self.program.copy(block, halo.at_walls, place.sides), spare

    def prepare(
        self, number: int, blocks: dict[Any, Any], place: Place, scalars: Scalars, extent: Any
    ) -> Scalars:
        """Add what the sources need for a stage to `blocks`, and their means to the scalars."""
        stencils = self.stencils
        for name, source in stencils.sources.items():
            due = number == 0 or getattr(source, "each_stage", True)
            if due and name in stencils.fields:
                # For all stages, the last one's reach will do.
                halo = self.halo(("fields", name), len(stencils.stages) - 1, Care.NONE)
                block = halo.fill(self._fields(name, blocks["previous"], place, scalars), place)
                blocks["fields", name], scalars = block, self._after(scalars, block)
            if due and name in stencils.means:
                scalars = self._with_means(name, blocks, place, scalars, extent)
            if name in stencils.rates:
                stencil, blocks["filled"] = (
                    stencils.rates[name][number > 0],
                    self._filled(number, extent),
                )
                (blocks["rates", name],), *_ = self._apply(stencil, blocks, place, scalars, extent)
        return scalars

    def renewed(self, scalars: Scalars) -> Any:
        """The sources' memory after the step."""
        if not (moment := scalars.moment) or not (given := self.setup.scheme.hooks):
            return {}
        memory = dict(moment.memory)
        for name, source in given.filled(moment.parameters)[0].items():
            if renew := hooks.hook(source, "renew"):
                when = (
                    moment.start,
                    moment.dt,
                    given.grid,
                    self.setup.scheme.periodic,
                    moment.physics,
                )
                old, means = memory.get(name, {}), moment.means.get(name, {})
                with hooks.calling(f"{name}.renew"):
                    new = renew(hooks.At(None, None, None, *when, memory=old, means=means))
                memory[name] = {key: jnp.asarray(value, float) for key, value in new.items()}
                if jax.tree.map(np.shape, old) != jax.tree.map(np.shape, memory[name]):
                    raise ValueError(f"{name}.renew must keep the names and shapes that start gave")
        return memory

    def _apply(
        self, stencil: Stencil, blocks: Any, place: Place, scalars: Scalars, extent: Any, *into: Any
    ) -> Results:
        inputs = [blocks[name] for name in self.stencils.reads[stencil]]
        return self.program.apply(stencil, inputs, place.profiles, scalars.packed(), extent, into)

    def _filled(self, number: int, extent: Any) -> jax.Array:
        """A block that is 1 in the valid cells and in a stage's halo."""
        frame, filled = self.program.frame, extent[0] > 0
        for axis, (low, high) in enumerate(
            zip(*self.stencils.halo("previous", number)[0], strict=True)
        ):
            place = (np.arange(frame.size[axis]) - frame.origin[axis] - low) % frame.size[axis]
            filled = filled & along(place < extent[axis] + high - low, axis)
        return self.program.block_of([filled])

    def _after(self, scalars: Scalars, done: jax.Array) -> Scalars:
        """Whatever a hook computes depends on the units, so its messages will wait for `done`."""
        if self.layout.count == 1 or not (moment := scalars.moment):
            return scalars
        units = jax.tree.map(lambda unit: after(unit, done), moment.units)
        return scalars._replace(moment=moment._replace(units=units))

    def _fields(self, name: str, block: jax.Array, place: Place, scalars: Scalars) -> jax.Array:
        views = self.program.views([block], place.profiles, self.stencils.health.profiles)
        inputs = self.stencils.inputs(["previous"], *views, scalars.packed())
        arrays = inputs.arrays(
            name, "fields", means={}, transforms=_Transforms(self, place, inputs)
        )
        return self.program.block_of(list(arrays.values()))

    def _with_means(
        self, name: str, blocks: Any, place: Place, scalars: Scalars, extent: Any
    ) -> Scalars:
        """Sums of whole numbers are exact, so these have the same bits on any decomposition."""
        domain, (peaks, digits), moment = (
            self.setup.domain,
            self.stencils.averages[name],
            scalars.moment,
        )
        assert moment

        def holding(values: jax.Array) -> Scalars:
            means = {
                **moment.means,
                name: dict(zip(self.stencils.means[name], values, strict=True)),
            }
            return scalars._replace(moment=moment._replace(means=means))

        largest = self._apply(peaks, blocks, place, scalars, extent).maxima
        largest = jax.lax.stop_gradient(domain.backend.maximum(domain.layout, largest))
        bits = digit_bits(domain.grid.size)
        scale = jnp.ldexp(1.0, bits - jnp.maximum(jnp.frexp(largest)[1], -900))
        sums = self._apply(digits, blocks, place, holding(scale), extent).sums
        high, low = domain.backend.total(domain.layout, sums).reshape(-1, 2).T
        means = (high + low * 2.0**-bits) / scale / domain.grid.size
        return self._after(holding(means), means)


class _Transforms:
    """The FFTs of one call of a hook, on arrays that span a whole block."""

    def __init__(self, forcing: Forcing, place: Place, inputs: Any) -> None:
        self.forcing, self.tables, self.user = forcing, place.tables, inputs.user
        self.last: Any = None

    def poisson(self, source: jax.Array, isolated: Any) -> jax.Array:
        fourier, tables = self.forcing.fourier, self.tables[str(isolated)]
        potential = self._on_cells(lambda q: fourier.poisson(q, isolated, tables), source)
        return potential * fourier.narrowest**2

    def convolve(self, field: jax.Array, multiplier: Any) -> jax.Array:
        fourier, tables = self.forcing.fourier, self.tables[str(False)]
        return self._on_cells(lambda q: fourier.convolve(q, multiplier, tables), field)

    def _on_cells(self, transform: Any, given: jax.Array) -> jax.Array:
        frame, cells = self.forcing.program.frame, self.forcing.layout.capacity
        ends = list(zip(frame.origin, cells, frame.size, strict=True))
        values = self.user.taken(given, "the array to transform")[
            *(slice(o, o + n) for o, n, _ in ends)
        ]
        self.last = transform(values if self.last is None else after(values, self.last))
        padded = jnp.pad(self.last, [(o, size - o - n) for o, n, size in ends])
        return jnp.asarray(squeezed(padded, self.user.grid), float)
