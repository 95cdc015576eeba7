"""The compiled time loop. It exists once, for every backend and kernel."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard import programs
from fluidshard.domain import Setup
from fluidshard.halos import Halo, Place, touched_sides
from fluidshard.parallel import resources
from fluidshard.physics.equations import Physics
from fluidshard.scheme import stencils


class Numbers(NamedTuple):
    """Everything that may change from run to run without compiling again."""

    physics: Physics
    cfl: Any
    speed_unit: Any
    until: Any
    last_step: Any
    pause: Any  # a time to stop after, without shortening a step


class Clock(NamedTuple):
    time: Any
    step: Any
    dt: Any  # the longest next step; 0 once the gas is unphysical
    earlier: Any  # the time before the last step


class Work(NamedTuple):
    """The blocks of a march. With an in-place program, steps go to and fro between two."""

    current: Any
    following: Any  # which between steps holds the state before the last
    between: Any  # the stage before the last


def stuck(clock: Clock, until: Any) -> Any:
    """Whether steps are too short ever to arrive. It takes NumPy's numbers or JAX's."""
    shortest = 2.0**-52 * abs(clock.time), 2.0**-52 * abs(until)
    return ~((clock.dt > shortest[0]) & ((clock.dt > shortest[1]) | (until == np.inf)))


def unfinished(clock: Clock, numbers: Numbers) -> Any:
    return (
        (clock.time < numbers.until)
        & (clock.step < numbers.last_step)
        & (clock.time < numbers.pause)
    )


class Phases(NamedTuple):
    """The functions of a march, under `jit`, or compiled; then `advance` takes the work over."""

    begin: Any  # (numbers, place, fields) -> (the longest first step, work)
    advance: Any  # ((numbers, clock), place, work) -> (clock, work)
    finish: Any  # (place, block) -> fields


class Stepper:
    """Puts fields into blocks, steps them, and takes them out again."""

    def __init__(self, setup: Setup, threads: int) -> None:
        self.setup, self.threads, self.stencils = setup, threads, stencils(setup.scheme)
        grid, self.backend, stored = setup.domain.grid, setup.domain.backend, setup.domain.layout
        self.layout = self.backend.stepping(stored)
        self.narrowest = min(grid.spacing[axis] for axis in grid.axes)
        self.device = next(iter(self.backend.devices(stored).values()))
        self.program, self.obstacle = programs.choose(
            setup, self.stencils, self.layout, self.device, threads
        )
        self.halos = [Halo(setup, self.program, self.layout, b) for b in self.stencils.halos]
        extras = [setup.domain.extra(field) for field in setup.scheme.fields]

        def on_blocks(method: Callable[..., Any], common: Any, place: Place, own: Any) -> Any:
            return self.backend.map(stored, lambda c, o: method(c, *o))(common, (place, own))

        def begin(numbers: Numbers, place: Place, fields: list[jax.Array]) -> Any:
            fields = [self.backend.to_stepping(stored, field) for field in fields]
            return on_blocks(self._begin, numbers, place, fields)

        def advance(common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
            return on_blocks(self._advance, common, place, work)

        def finish(place: Place, block: jax.Array) -> list[jax.Array]:
            pairs = zip(on_blocks(self._finish, None, place, block)[1], extras, strict=True)
            return [self.backend.from_stepping(stored, field, extra) for field, extra in pairs]

        self.phases = Phases(jax.jit(begin), jax.jit(advance), jax.jit(finish))
        self.compiled: Phases | None = None  # by the module `compilation`

    def place_of(self, block: int) -> Place:
        grid, layout = self.setup.domain.grid, self.layout
        profiles = [
            np.full(len(self.program.positions(axis)), self.narrowest / grid.spacing[axis])
            for axis in grid.axes
        ]
        extent = np.array([len(cells) for cells in layout.box(block)], np.int32)
        return Place(extent, touched_sides(layout, block), profiles)

    @functools.cached_property
    def place(self) -> Place:
        domain, layout, of = self.setup.domain, self.layout, self.place_of
        if layout.count == 1:
            return of(0)
        with jax.ensure_compile_time_eval():
            place: Place = jax.tree.map(
                lambda *pieces: self.backend.assemble(layout, pieces), *map(of, domain.blocks)
            )
        return place

    def _begin(self, numbers: Numbers, place: Place, fields: list[jax.Array]) -> tuple[Any, Work]:
        current = self.program.pack(fields)
        scalars = self._scalars(numbers, 0.0)
        rate = self.program.apply(-1, [current], place.profiles, scalars, place.extent).maxima
        between = self.program.spare(current)
        following = self.program.spare(between)
        return self._longest_step(numbers, rate), Work(current, following, between)

    def _advance(self, common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
        """Step to the goal. After an odd number of steps in place, the result is `following`."""
        numbers, clock = common

        def running(carry: tuple[Clock, Work]) -> Any:
            return unfinished(carry[0], numbers) & ~stuck(carry[0], numbers.until)

        def step(carry: tuple[Clock, Work]) -> tuple[Clock, Work]:
            """If the goal is reached already, the step is taken on no cells."""
            (clock, work), wanted = carry, running(carry)
            # XLA orders calls by their data alone. This adds 0, and keeps every rank's messages
            # behind the reduction that gave `dt`.
            after = place._replace(extent=place.extent + (clock.dt < 0))
            later, (old, new, between) = self._step(
                numbers, after, place.extent * wanted, clock, work
            )
            clock = jax.tree.map(functools.partial(jnp.where, wanted), later, clock)
            return clock, Work(new, old, between)

        def body(carry: tuple[Clock, Work]) -> Any:
            if not self.program.in_place:
                return step(carry)
            # Swapping the blocks would make XLA copy them, so a second step leads back.
            return lax.fori_loop(0, self.program.rounds, lambda _, c: step(step(c)), carry)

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
            (blocks[target],), rate, _ = self.program.apply(
                number, inputs, place.profiles, scalars, extent, [blocks[target]]
            )
            source = target
        time = jnp.where(clock.dt < left, clock.time + dt, numbers.until)
        longest = self._longest_step(numbers, rate)
        return Clock(time, clock.step + 1, longest, clock.time), Work(*blocks)

    def _finish(self, _: None, place: Place, block: jax.Array) -> tuple[None, list[jax.Array]]:
        layout, pieces = self.layout, []
        for number, field in enumerate(self.setup.scheme.fields):
            extra = self.setup.domain.extra(field)
            shape = [
                n + e * (not full)
                for n, e, full in zip(layout.capacity, extra, layout.full, strict=True)
            ]
            piece = self.program.unpack(block, number, shape)
            for axis in (a for a in range(3) if min(np.diff(layout.cuts[a])) < layout.capacity[a]):
                # A short block's spare room is zeroed, so that a state holds nothing undefined.
                index = lax.broadcasted_iota(np.int32, piece.shape, axis)
                piece = jnp.where(index < place.extent[axis] + extra[axis], piece, 0)
            pieces.append(piece)
        return None, pieces

    def _scalars(self, numbers: Numbers, courant: Any) -> jax.Array:
        return jnp.stack([courant, *jax.tree.leaves(numbers.physics)])

    def _longest_step(self, numbers: Numbers, rate: jax.Array) -> jax.Array:
        fastest = self.backend.maximum(self.setup.domain.layout, rate[0])
        step: jax.Array = numbers.cfl * self.narrowest / (fastest * numbers.speed_unit)
        return step


def stepper(setup: Setup) -> Stepper:
    return _stepper(setup, max(1, resources.cores() // len(setup.domain.blocks)))


_stepper = functools.lru_cache(maxsize=32)(Stepper)
