"""Hands the physics to the stencil layer."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax

from fluidshard.physics import update
from fluidshard.physics.equations import Field, Physics
from fluidshard.physics.integrators import Integrator
from fluidshard.physics.reconstruction import Reconstruction
from fluidshard.physics.riemann import RiemannSolver
from fluidshard.stencil.graph import Results, Stencil
from fluidshard.stencil.passes import Box, hull, reach
from fluidshard.stencil.trace import trace
from fluidshard.stencil.walker import NotLocalError


@dataclass(frozen=True)
class Scheme:
    """The methods, without the size of the grid or any physical number."""

    physics: Any  # the structure of the pytree
    fields: tuple[Field, ...]
    riemann: RiemannSolver
    reconstruction: Reconstruction
    integrator: Integrator
    axes: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Stencils:
    """One stencil per stage, then one that only finds the crossing rate.

    All take the narrowest width over the cell's width as a profile along each axis; as scalars,
    dt over the narrowest width, then the numbers of the physics. A stage reads the previous
    stage's block, then the step's starting block if that is another. The last stage also gives
    the crossing rate of its result.
    """

    all: tuple[Stencil, ...]
    halos: tuple[tuple[Box, ...], ...]  # for each stage and field, the cells that are read
    not_local: NotLocalError | None = None  # why the reach is unknown, if it is

    @property
    def reach(self) -> Box:
        return hull(box for stage in self.halos for box in stage)

    @property
    def opaque(self) -> list[str]:
        return sorted({name for stencil in self.all for name in stencil.opaque})


@functools.lru_cache(maxsize=64)
def stencils(scheme: Scheme) -> Stencils:
    stages, count = scheme.integrator.stages, len(scheme.fields)
    # Under jit the solver is traced once, rather than for each axis and stage.
    riemann = jax.jit(lambda *args: scheme.riemann(*args))

    def function(number: int, blocks: Sequence[Any], profiles: Sequence[Any], scalars: Any) -> Any:
        scalars, profiles = scalars.astype(scheme.dtype), [p.astype(scheme.dtype) for p in profiles]
        physics: Physics = jax.tree.unflatten(scheme.physics, list(scalars[1:]))
        inverse_width = dict(zip(scheme.axes, profiles, strict=True))
        u, outputs = physics.from_fields(blocks[0]), []
        if number < len(stages):
            courant = {axis: scalars[0] * value for axis, value in inverse_width.items()}
            start, stage = physics.from_fields(blocks[-1]), stages[number]
            u = update.advance(start, u, stage, courant, physics, riemann, scheme.reconstruction)
            outputs = [physics.to_fields(u)]
        if number < len(stages) - 1:
            return Results(outputs)
        return Results(outputs, [update.crossing_rate(u, physics, inverse_width)])

    functions = [functools.partial(function, number) for number in range(len(stages) + 1)]
    try:
        traced = tuple(
            trace(
                functions[number],
                blocks=[count] * (2 if 0 < number < len(stages) else 1),
                axes=scheme.axes,
                dtype=scheme.dtype,
                profiles=scheme.axes,
                scalars=1 + scheme.physics.num_leaves,
                extras=[
                    field.extra(scheme.axes) for field in scheme.fields if number < len(stages)
                ],
            )
            for number in range(len(stages) + 1)
        )
    except NotLocalError as error:
        whole = (Stencil.untraced(f, error.primitive, scheme.axes, scheme.dtype) for f in functions)
        return Stencils(tuple(whole), ((Box(),) * count,) * len(stages), error)
    halos = tuple(
        tuple(hull([Box(), read.get((0, i), Box())]) for i in range(count))
        for read in map(reach, traced[:-1])
    )
    return Stencils(traced, halos)
