"""The compiled time loop. It exists once, for every backend and kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.domain import Setup
from fluidshard.halos import Halo, Place, touched_sides
from fluidshard.parallel import resources
from fluidshard.physics.equations import Physics
from fluidshard.scheme import stencils
from fluidshard.stencil.cpu.program import CpuProgram
from fluidshard.stencil.program import Program
from fluidshard.stencil.xla import XlaProgram


class Numbers(NamedTuple):
    """Everything that may change from run to run without compiling again."""

    physics: Physics
    cfl: Any
    speed_unit: Any
    until: Any
    last_step: Any


class Clock(NamedTuple):
    time: Any
    step: Any
    dt: Any  # the longest next step; 0 once the gas is unphysical


class Work(NamedTuple):
    """The blocks of a march. With an in-place program, steps go to and fro between two."""

    current: Any
    following: Any
    between: Any  # the stage before the last


def stuck(clock: Clock, until: Any) -> Any:
    """Whether steps are too short ever to arrive. It takes NumPy's numbers or JAX's."""
    shortest = 2.0**-52 * abs(clock.time), 2.0**-52 * abs(until)
    return ~((clock.dt > shortest[0]) & ((clock.dt > shortest[1]) | (until == np.inf)))


def unfinished(clock: Clock, numbers: Numbers) -> Any:
    return (clock.time < numbers.until) & (clock.step < numbers.last_step)


class Stepper:
    """`begin` puts fields into blocks, `advance` steps them, and `finish` takes them out."""

    def __init__(self, setup: Setup, threads: int) -> None:
        self.setup, self.stencils = setup, stencils(setup.scheme)
        self.backend, self.layout = setup.domain.backend, setup.domain.layout
        grid = setup.domain.grid
        self.narrowest = min(grid.spacing[axis] for axis in grid.axes)
        self.platform = next(iter(self.backend.devices(self.layout).values())).platform
        self.obstacle = self._obstacle_to_fusing()
        if self.obstacle and setup.kernel == "fused":
            raise ValueError(f'kernel="fused" cannot be used: {self.obstacle}; use kernel="auto"')
        self.program = self._program(threads)
        self.halos = [Halo(setup, self.program, self.layout, b) for b in self.stencils.halos]
        self.begin = self._lift(self._begin)
        self.advance = self._lift(self._advance, donate=True)
        self.finish = self._lift(self._finish)

    def _obstacle_to_fusing(self) -> str | None:
        if self.setup.kernel == "xla":
            return 'kernel="xla" was asked for'
        if self.stencils.opaque:
            return f"only XLA can run {', '.join(self.stencils.opaque)}"
        return None if self.platform == "cpu" else f"there is no fused kernel for a {self.platform}"

    def _program(self, threads: int) -> Program:
        layout, reach = self.layout, self.stencils.reach
        if not self.obstacle:
            return CpuProgram(self.stencils.all, layout.capacity, reach, threads)
        # Along a whole periodic axis the rolls are right as they are.
        size = [
            n if layout.periodic[a] and layout.split[a] == 1 else n + reach.high[a] - reach.low[a]
            for a, n in enumerate(layout.capacity)
        ]
        return XlaProgram(self.stencils.all, size, reach, self.platform)

    @functools.cached_property
    def place(self) -> Place:
        grid, dtype = self.setup.domain.grid, self.setup.scheme.dtype
        profiles = [
            np.full(len(self.program.positions(axis)), self.narrowest / grid.spacing[axis], dtype)
            for axis in grid.axes
        ]
        places = [
            (
                np.array([len(r) for r in self.layout.box(b)], np.int32),
                touched_sides(self.layout, b),
            )
            for b in self.setup.domain.blocks
        ]
        with jax.ensure_compile_time_eval():
            place: Place = jax.tree.map(
                lambda *pieces: self.backend.assemble(self.layout, pieces),
                *(Place(extent, sides, profiles) for extent, sides in places),
            )
        return place

    def _lift(self, method: Callable[..., Any], donate: bool = False) -> Callable[..., Any]:
        """Compile `method(common, place, own) -> (common, own)` for all the blocks."""
        mapped = self.backend.map(self.layout, lambda common, own: method(common, *own))
        return jax.jit(
            lambda common, place, own: mapped(common, (place, own)),
            donate_argnums=(2,) if donate else (),
        )

    def _begin(self, numbers: Numbers, place: Place, fields: list[jax.Array]) -> tuple[Any, Work]:
        current = self.program.pack(fields)
        scalars = self._scalars(numbers, 0.0)
        _, rate = self.program.apply(-1, [current], place.profiles, scalars, place.extent, None)
        between = self.program.spare(current)
        following = self.program.spare(between) if self.program.in_place else None
        return self._longest_step(numbers, rate), Work(current, following, between)

    def _advance(self, common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
        """Step to the goal. After an odd number of steps in place, the result is `following`."""
        numbers, clock = common

        def running(carry: tuple[Clock, Work]) -> Any:
            return unfinished(carry[0], numbers) & ~stuck(carry[0], numbers.until)

        def body(carry: tuple[Clock, Work]) -> tuple[Clock, Work]:
            clock, (old, new, between) = self._step(numbers, place, place.extent, *carry)
            if not self.program.in_place:
                return clock, Work(new, None, between)
            # Swapping the blocks would make XLA copy them, so a second step leads back. If the
            # goal is reached already, it is taken on no cells.
            back = Work(new, old, between)
            wanted = running((clock, back))
            later, (new, old, between) = self._step(
                numbers, place, place.extent * wanted, clock, back
            )
            clock = jax.tree.map(functools.partial(jnp.where, wanted), later, clock)
            return clock, Work(old, new, between)

        return lax.while_loop(running, body, (clock, work))

    def _step(
        self, numbers: Numbers, place: Place, extent: Any, clock: Clock, work: Work
    ) -> tuple[Clock, Work]:
        left = numbers.until - clock.time
        dt = jnp.minimum(clock.dt, left)
        scalars = self._scalars(numbers, dt * numbers.speed_unit / self.narrowest)
        # Stages alternate between the two other blocks, so as to end in `following`.
        blocks, source = list(work), 0
        for number, halo in enumerate(self.halos):
            target = 2 - (len(self.halos) - number) % 2
            blocks[source] = halo.fill(blocks[source], place)
            inputs = [blocks[source], blocks[0]] if number else [blocks[0]]
            blocks[target], rate = self.program.apply(
                number, inputs, place.profiles, scalars, extent, blocks[target]
            )
            source = target
        time = jnp.where(clock.dt < left, clock.time + dt, numbers.until)
        return Clock(time, clock.step + 1, self._longest_step(numbers, rate)), Work(*blocks)

    def _finish(self, _: None, place: Place, block: jax.Array) -> tuple[None, list[jax.Array]]:
        domain, fields = self.setup.domain, self.setup.scheme.fields
        pieces = self.program.unpack(block, [domain.stored_shape(field) for field in fields])
        for axis in (a for a in range(3) if len(set(np.diff(self.layout.cuts[a]))) > 1):
            # A short block's spare room is zeroed, so that a state holds nothing undefined.
            for i, (field, piece) in enumerate(zip(fields, pieces, strict=True)):
                index = lax.broadcasted_iota(np.int32, piece.shape, axis)
                pieces[i] = jnp.where(
                    index < place.extent[axis] + domain.extra(field)[axis], piece, 0
                )
        return None, pieces

    def _scalars(self, numbers: Numbers, courant: Any) -> jax.Array:
        return jnp.stack([courant, *jax.tree.leaves(numbers.physics)]).astype(
            self.setup.scheme.dtype
        )

    def _longest_step(self, numbers: Numbers, rate: jax.Array) -> jax.Array:
        fastest = self.backend.maximum(self.layout, rate[0].astype(float))
        step: jax.Array = numbers.cfl * self.narrowest / (fastest * numbers.speed_unit)
        return step


def stepper(setup: Setup) -> Stepper:
    return _stepper(setup, max(1, resources.cores() // len(setup.domain.blocks)))


_stepper = functools.lru_cache(maxsize=32)(Stepper)
