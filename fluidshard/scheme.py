"""Hands the physics to the stencil layer."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import hooks
from fluidshard.fields import Units
from fluidshard.physics.equations import Field
from fluidshard.physics.integrators import Integrator
from fluidshard.physics.reconstruction import Reconstruction
from fluidshard.physics.riemann import RiemannSolver
from fluidshard.stages import PROFILES, Care, Inputs, Moment, Scalars
from fluidshard.stencil.graph import Results, Stencil, moved
from fluidshard.stencil.passes import Box, hull, reach
from fluidshard.stencil.trace import trace
from fluidshard.stencil.walker import PROBE, NotLocalError

_ROUNDER = 1.5 * 2**52


@dataclass(frozen=True)
class Scheme:
    """The methods, without any physical number; and without the grid, unless there are hooks."""

    physics: Any  # the structure of the pytree
    fields: tuple[Field, ...]
    riemann: RiemannSolver
    reconstruction: Reconstruction
    integrator: Integrator
    axes: tuple[int, ...]
    dtype: str
    hooks: hooks.Hooks | None
    periodic: tuple[bool, ...]  # for hooks


class Stencils:
    """The stencils of a scheme. Those of a step with care are traced when they are asked for."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme, count = scheme, len(scheme.fields)
        # Under jit the solver is traced once, rather than for each axis and stage.
        self.riemann = jax.jit(lambda *args: scheme.riemann(*args))
        self.profiles = PROFILES if scheme.hooks else PROFILES[:1]
        self.reads: dict[Stencil, tuple[Any, ...]] = {}  # the names of its blocks
        self.sizes: dict[Any, int] = {"previous": count, "start": count}
        self.sizes |= dict.fromkeys(["marks", "seen", "filled"], 1)
        self.not_local: NotLocalError | None = None  # why the reach is unknown, if it is
        # By source: the names of its fields and of its means, and the structure of its rates if
        # only XLA can work them out.
        self.fields: dict[Any, tuple[str, ...]] = {}
        self.means: dict[str, tuple[str, ...]] = {}
        self.through_xla: dict[str, Any] = {}
        self.transforms: list[Any] = []  # for each, the axes that are isolated
        self.averages: dict[str, tuple[Stencil, Stencil]] = {}
        self.rates: dict[str, tuple[Stencil, Stencil]] = {}  # for the first stage, and the others
        self.sides: dict[tuple[int, int], tuple[Stencil, Stencil]] = {}
        self.sources: dict[str, Any] = {}

        number, real = (jax.ShapeDtypeStruct((), dtype) for dtype in (scheme.dtype, float))
        physics = jax.tree.unflatten(scheme.physics, [number] * scheme.physics.num_leaves)
        self.scalars = Scalars(number, physics, None)
        if scheme.hooks:
            self.sources, sides = scheme.hooks.filled(scheme.hooks.shapes)
            memory = jax.eval_shape(self.first_memory, scheme.hooks.shapes)
            wide, units = jax.tree.map(lambda _: real, physics), Units(real, real)
            moment = Moment(
                real, real, real, real, real, wide, units, scheme.hooks.shapes, memory, {}
            )
            self.scalars = self.scalars._replace(moment=moment)
            for name in self.sources:
                self._find_outputs(name)
            means = {name: dict.fromkeys(keys, real) for name, keys in self.means.items()}
            self.scalars = self.scalars._replace(moment=moment._replace(means=means))
            for name in self.sources:
                self._examine(name)
            self.sides = {side: self._side(*side) for side in sides}
        self.stage = functools.cache(self._stage)
        self.stages = [self.stage(n, Care.NONE) for n in range(len(scheme.integrator.stages))]
        self.health = self._trace(Inputs.health, ["previous"], required=False)
        pairs = (*self.averages.values(), *self.rates.values(), *self.sides.values())
        self.all = (*self.stages, self.health, *(stencil for pair in pairs for stencil in pair))

    def first_memory(self, parameters: Sequence[Any]) -> Any:
        assert self.scheme.hooks
        return hooks.first_memory(self.scheme.hooks.filled(parameters)[0], self.scheme.hooks.grid)

    @functools.cached_property
    def reach(self) -> Box:
        names, numbers = (
            ["previous", *(("fields", n) for n in self.fields)],
            range(len(self.stages)),
        )
        return hull(box for name in names for n in numbers for box in self.halo(name, n))

    @property
    def opaque(self) -> list[str]:
        """What keeps the stages themselves from being fused."""
        return sorted({name for stencil in (*self.stages, self.health) for name in stencil.opaque})

    def halo(self, block: Any, number: int, care: Care = Care.NONE) -> tuple[Box, ...]:
        """For each field of a block, the cells that a stage reads."""
        readers = [self.stage(number, care), *(pair[0] for pair in self.averages.values())]
        readers += [pair[number > 0] for pair in self.rates.values()]
        found: list[list[Box]] = [[Box()] for _ in range(self.sizes[block])]
        for stencil in readers if not self.not_local else ():
            for (index, field), box in reach(stencil).items():
                if self.reads[stencil][index] == block:
                    found[field].append(box)
        if block == "previous" and self.sides:
            # A boundary function sees whole cells, and the outermost face needs one more.
            low, high = hull(box for boxes in found for box in boxes)
            more = tuple(
                int(a in self.scheme.axes and self.scalars.physics.magnetic) for a in range(3)
            )
            return (Box(low, moved(high, more)),) * len(found)
        return tuple(map(hull, found))

    def _stage(self, number: int, care: Care) -> Stencil:
        names: list[Any] = [
            "previous",
            *["start"] * (number > 0),
            *["marks"] * (care == Care.MARKS),
        ]
        names += ["seen"] * (number > 0 and care > Care.NONE)
        names += [("fields", name) for name in self.fields]
        names += [("rates", name) for name in self.through_xla]
        extras = [field.extra(self.scheme.axes) for field in self.scheme.fields]
        return self._trace(lambda i: i.stage(number, care), names, required=False, extras=extras)

    def _side(self, axis: int, side: int) -> tuple[Stencil, Stencil]:
        """One stencil for a user's values, and one to put them in place."""
        made, copy = (
            self._trace(function, ["previous"], ghosts=(axis, side))
            for function in (
                lambda i: i.boundary(axis, side),
                lambda i: Results([list(i.blocks["previous"])]),
            )
        )
        values = functools.partial(Inputs.side_values, axis=axis, side=side)
        if not self._pointwise(self._trace(values, ["previous"])):
            raise ValueError(
                "a boundary function sees one cell at a time, so it cannot use jnp.roll"
            )
        self._refuse_sizes("a boundary function", values, ["previous"])
        return made, copy

    def _find_outputs(self, name: str) -> None:
        def keys(which: str, found: dict[str, Any], inputs: Inputs) -> Results:
            stand_in = _StandIn(self.transforms) if which == "fields" else None
            arrays = inputs.arrays(name, which, transforms=stand_in)
            found[name] = tuple(arrays)
            return Results([list(arrays.values())])

        if hooks.hook(self.sources[name], "fields"):
            stencil = self._trace(functools.partial(keys, "fields", self.fields), ["previous"])
            self.sizes["fields", name] = len(self.fields[name])
            if not self._pointwise(stencil):
                raise ValueError(f"{name}.fields cannot use jnp.roll; roll at.fields in __call__")
        if hooks.hook(self.sources[name], "means"):
            self._trace(functools.partial(keys, "means", self.means), self._blocks_of(name))

    def _examine(self, name: str) -> None:
        blocks, structures = self._blocks_of(name), []
        if name in self.means:
            self.averages[name] = (
                self._trace(functools.partial(_peaks, name), blocks),
                self._trace(functools.partial(_digits, name), blocks),
            )

        def rates(first: bool, inputs: Inputs) -> Results:
            u = inputs.split(inputs.previous, 0) if first else inputs.previous
            leaves, structure = jax.tree.flatten(replace(inputs.rates(name, u), dt=None))
            structures.append(structure)
            return Results([leaves])

        def limit(blank: float, inputs: Inputs) -> Results:
            return Results([jax.tree.leaves(inputs.limit(name, inputs.previous, blank))])

        def split(inputs: Inputs) -> Results:
            return Results([inputs.physics.to_fields(inputs.split(inputs.previous, 0, name))])

        def every_hook(inputs: Inputs) -> Any:
            wanted = (which for which in ("fields", "means") if name in getattr(self, which))
            arrays = [inputs.arrays(name, which, transforms=_StandIn([])) for which in wanted]
            return arrays, split(inputs), inputs.rates(name, inputs.previous)

        one, other = (
            self._trace(functools.partial(limit, x), ["previous"]) for x in (np.nan, 0.37)
        )
        constants = [{n.payload for n in s.nodes if n.op == "constant"} for s in (one, other)]
        if not self._pointwise(one) or constants[0] != constants[1]:
            raise ValueError(
                f"the dt of {name} may depend only on each cell's own gas, and on at.t"
            )
        if not self._pointwise(self._trace(split, ["previous"])):
            raise ValueError(f"{name}.split sees one cell at a time, so it cannot use jnp.roll")
        # Fluxes and EMFs are read on the upper faces too, and gravity as far as the pressure is.
        extras = [tuple(int(axis in self.scheme.axes) for axis in range(3))] * 64
        later = self._trace(functools.partial(rates, False), blocks, extras=extras)
        self._refuse_sizes(name, every_hook, blocks)
        if later.opaque:
            first, later = (
                self._trace(functools.partial(rates, flag), [*blocks, "filled"], extras=extras)
                for flag in (True, False)
            )
            self.rates[name], self.through_xla[name] = (first, later), structures[0]
            self.sizes["rates", name] = len(later.outputs)

    def _refuse_sizes(self, who: str, work: Callable[[Inputs], Any], names: Sequence[Any]) -> None:
        """A number that comes from an array's shape would be that of a block."""
        axes, spec = self.scheme.axes, jax.ShapeDtypeStruct

        def numbers(cells: int) -> list[bytes]:
            shape = [cells if axis in axes else 1 for axis in range(3)]
            traced = jax.make_jaxpr(lambda *given: work(self.inputs(names, *given)))(
                [spec((self.sizes[name], *shape), self.scheme.dtype) for name in names],
                [spec(np.where(np.arange(3) == a, cells, 1), float) for a in axes] * len(PROFILES),
                spec((self.scalars.size,), float),
            )
            return list(hooks.literals(traced))

        if numbers(PROBE[0]) != numbers(PROBE[1]):
            raise ValueError(
                f"{who} uses the size of an array, which is that of a block and not of the grid; "
                "use at.grid.cells or at.grid.spacing"
            )

    def _blocks_of(self, name: str) -> list[Any]:
        return ["previous", *[("fields", name)] * (name in self.fields)]

    def _pointwise(self, stencil: Stencil) -> bool:
        """Whether it reads nothing but a cell's own values, which include its upper faces."""
        own = [Box(high=field.extra(self.scheme.axes)) for field in self.scheme.fields]
        return all(hull([box, own[i]]) == own[i] for (_, i), box in reach(stencil).items())

    def inputs(self, names: Iterable[Any], blocks: Any, profiles: Any, values: Any) -> Inputs:
        return Inputs(self, dict(zip(names, blocks, strict=True)), profiles, values)

    def _trace(
        self,
        work: Callable[[Inputs], Results],
        names: Sequence[Any],
        required: bool = True,
        **more: Any,
    ) -> Stencil:
        """Unless a graph is `required`, what is not local is left to XLA."""
        scheme, profiles = self.scheme, self.scheme.axes * len(self.profiles)

        def function(*arguments: Any) -> Results:
            return work(self.inputs(names, *arguments))

        try:
            stencil = trace(
                function,
                blocks=[self.sizes[name] for name in names],
                axes=scheme.axes,
                dtype=scheme.dtype,
                profiles=profiles,
                scalars=self.scalars.size,
                **more,
            )
        except NotLocalError as error:
            if required:
                raise ValueError(
                    f"in a source or a boundary function, {error}. For a mean or an FFT over the "
                    "whole grid, an fs.Source has the hooks `means` and `fields`"
                ) from None
            self.not_local = error
            stencil = Stencil.untraced(function, error.primitive, profiles, scheme.dtype)
        self.reads[stencil] = tuple(names)
        return stencil


class _StandIn:
    """Takes the place of the FFT while a hook is examined, and notes what is asked of it."""

    def __init__(self, calls: list[Any]) -> None:
        self.calls = calls

    def poisson(self, source: Any, isolated: Any) -> Any:
        self.calls.append(isolated)
        return source

    def convolve(self, field: Any, multiplier: Any) -> Any:
        return self.poisson(field, False)


def digit_bits(cells: int) -> int:
    """The most bits that whole numbers may have, if a sum of one per cell is to be exact."""
    return 51 - math.ceil(math.log2(cells))


def _peaks(name: str, inputs: Inputs) -> Results:
    return Results(maxima=[jnp.abs(q) for q in inputs.arrays(name, "means", means={}).values()])


def _digits(name: str, inputs: Inputs) -> Results:
    """Each value as two whole numbers, whose sums do not depend on their order.

    For this pass the source's means hold the powers of two that scale the values.
    """
    scales: Mapping[str, Any] = inputs.moment.means[name]
    sums = []
    for key, q in inputs.arrays(name, "means", means={}).items():
        high = (q * scales[key] + _ROUNDER) - _ROUNDER
        rest = (q * scales[key] - high) * 2.0 ** digit_bits(inputs.grid.size)
        sums += [high, (rest + _ROUNDER) - _ROUNDER]
    return Results(sums=sums)


stencils = functools.lru_cache(maxsize=64)(Stencils)
