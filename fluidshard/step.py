"""One time step of one block: the fast way, or with care. It exists once, for every backend."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.domain import Setup
from fluidshard.fields import Units
from fluidshard.forcing import Forcing
from fluidshard.halos import Halo, Place, after
from fluidshard.parallel.layout import Layout
from fluidshard.physics.equations import Physics
from fluidshard.physics.repair import Repairs
from fluidshard.scheme import Stencils
from fluidshard.stages import Care, Moment, Scalars
from fluidshard.stencil.graph import Results
from fluidshard.stencil.program import Program

_WIDENINGS = 3  # attempts with more marked cells, before the step is shortened
_HALVINGS = 2  # of the step, before floors are accepted


class Numbers(NamedTuple):
    """Everything that may change from run to run without compiling again."""

    physics: Physics
    cfl: Any
    units: Units
    parameters: Sequence[Any]  # the arrays of sources and of boundary functions
    until: Any
    last_step: Any
    pause: Any  # a time to stop after, without shortening a step


class Clock(NamedTuple):
    time: Any
    step: Any
    dt: Any  # the longest next step; 0 once the gas is unphysical
    earlier: Any  # the time before the last step
    careful: Any  # whether the next step needs care
    mended: Any  # the count of steps after the last that took care, or -1
    flipped: Any  # whether the state is in `Work.following`
    repairs: Any  # `Repairs` as a vector
    memory: Any  # of the sources


class Work(NamedTuple):
    """The blocks of a march. With an in-place program, steps go to and fro between two."""

    current: Any
    following: Any  # which between steps holds the state before the last
    between: Any  # the stage before the last


class Attempt(NamedTuple):
    work: Work
    later: Clock
    marks: Any  # with which it was made
    halvings: Any
    flags: Any  # the marks for another
    bad: Any  # how many cells went bad
    fresh: Any  # and how many of those were not marked


class Step:
    """Its methods run inside `Backend.map`. An `extent` of zero makes them write no cell."""

    def __init__(self, setup: Setup, stencils: Stencils, program: Program, layout: Layout) -> None:
        self.setup, self.stencils, self.program = setup, stencils, program
        self.backend, self.grid = setup.domain.backend, setup.domain.grid
        self.narrowest = min(self.grid.spacing[axis] for axis in self.grid.axes)
        self.halo = functools.cache(
            lambda *which: Halo(
                setup, program, layout, stencils.halo(*which), which[0] == "previous"
            )
        )
        self.halos = [self.halo("previous", n, Care.NONE) for n in range(len(stencils.stages))]
        self.forcing = Forcing(setup, stencils, program, layout, self.halo)

    def first(self, numbers: Numbers, place: Place, clock: Clock, block: jax.Array) -> Clock:
        """The clock, with what the next step must know about the state in `block`."""
        values = self.scalars(numbers, clock, 0.0, clock.time).packed()
        health = self.stencils.health
        found = self.program.apply(health, [block], place.profiles, values, place.extent)
        rate, cold = self.backend.maximum(self.setup.domain.layout, found.maxima)
        return clock._replace(dt=self.longest(numbers, rate), careful=cold > 0)

    def fast(
        self, numbers: Numbers, place: Place, extent: Any, clock: Clock, work: Work
    ) -> tuple[Any, Clock, Work]:
        """Whether the step can stand, and the clock and the blocks after it."""
        work, later, results = self.stages(numbers, place, extent, clock, clock.dt, work, Care.NONE)
        rate = self.backend.maximum(self.setup.domain.layout, results[-1].maxima[0])
        return rate < np.inf, later._replace(dt=self.longest(numbers, rate)), work

    def careful(
        self, numbers: Numbers, place: Place, extent: Any, clock: Clock, work: Work
    ) -> tuple[Any, Clock, Work]:
        """The same, but it always stands."""
        last = self.attempts(numbers, place, extent, clock, work)
        return jnp.array(True), last.later._replace(mended=last.later.step), last.work

    def attempts(
        self, numbers: Numbers, place: Place, extent: Any, clock: Clock, work: Work
    ) -> Attempt:
        """The last attempt at a step. While cells go bad, the whole step is taken again.

        First those cells are marked for first-order fluxes, then the step is shortened, and last
        the floors are accepted. Marks are set between attempts, so no order of cells matters.
        """
        attempt = functools.partial(self._attempt, numbers, place, extent, clock)

        def exhausted(last: Attempt, tries: Any) -> Any:
            return (last.fresh == 0) | (tries >= _WIDENINGS)

        def worthwhile(carry: tuple[Attempt, Any]) -> Any:
            last, tries = carry
            return (last.bad > 0) & ~(exhausted(last, tries) & (last.halvings >= _HALVINGS))

        def again(carry: tuple[Attempt, Any]) -> tuple[Attempt, Any]:
            last, tries = carry
            halve = exhausted(last, tries)
            following = attempt(last.halvings + halve, last.work, last.flags)
            return following, jnp.where(halve, 0, tries + 1)

        first = attempt(np.int32(0), work, None), np.int32(0)
        return lax.while_loop(worthwhile, again, first)[0]

    def shortened(self, numbers: Numbers, clock: Clock, halvings: Any) -> Any:
        whole = jnp.minimum(clock.dt, numbers.until - clock.time)
        return jnp.where(halvings > 0, whole / (1 << halvings), clock.dt)

    def _attempt(
        self,
        numbers: Numbers,
        place: Place,
        extent: Any,
        clock: Clock,
        halvings: Any,
        work: Work,
        marks: Any,
    ) -> Attempt:
        care, layout = Care.ENTROPY if marks is None else Care.MARKS, self.setup.domain.layout
        if marks is not None:
            marks = self.halo("marks", len(self.halos) - 1, care).fill(marks, place)
            place = place._replace(extent=after(place.extent, marks))
        dt = self.shortened(numbers, clock, halvings)
        work, later, results = self.stages(numbers, place, extent, clock, dt, work, care, marks)
        added = self.setup.scheme.integrator.accumulated([found.sums[:3] for found in results])[-1]
        rate, cold = self.backend.maximum(layout, results[-1].maxima)
        sums = after(jnp.append(added, results[-1].sums[3:]), rate)
        mass, floor, entropy, reset, marked, bad, fresh = self.backend.total(layout, sums)
        root, speed = numbers.units
        weight = root * root * np.prod(self.grid.spacing)
        energies = [energy * (weight * speed * speed) for energy in (floor, entropy)]
        done = Repairs(marked, halvings > 0, bad, mass * weight, energies[0], reset, energies[1])
        later = later._replace(
            dt=self.longest(numbers, rate),
            careful=cold > 0,
            repairs=clock.repairs + jnp.array(done, float),
        )
        flags = results[-1].blocks[1]
        marks = jnp.zeros_like(flags) if marks is None else marks
        return Attempt(work, later, marks, halvings, flags, bad, fresh)

    def stages(
        self,
        numbers: Numbers,
        place: Place,
        extent: Any,
        clock: Clock,
        longest: Any,
        work: Work,
        care: Care,
        marks: Any = None,
        filled: bool = False,
    ) -> tuple[Work, Clock, list[Results]]:
        """`filled` says that the first stage's halo is."""
        left = numbers.until - clock.time
        dt = jnp.minimum(longest, left)
        end = jnp.where(longest < left, clock.time + dt, numbers.until)
        scalars = self.scalars(numbers, clock, dt, end)
        blocks, source, results = list(work), 0, []
        named: dict[Any, Any] = {"marks": marks}
        for number, share in enumerate(self.setup.scheme.integrator.times):
            # Stages alternate between the two other blocks, so as to end in `following`.
            target = 2 - (len(self.halos) - number) % 2
            if scalars.moment:
                scalars = scalars._replace(
                    moment=scalars.moment._replace(t=clock.time + share * dt)
                )
            halo = self.halo("previous", number, care)
            if number or not filled:
                blocks[source] = halo.fill(blocks[source], place)
            if self.stencils.sides:
                blocks[source], blocks[target] = self.forcing.fill_sides(
                    halo, blocks[source], blocks[target], place, scalars, extent
                )
            named |= {"previous": blocks[source], "start": blocks[0]}
            scalars = self.forcing.prepare(number, named, place, scalars, extent)
            stencil, into = self.stencils.stage(number, care), [blocks[target]]
            into += [self.program.spare(blocks[source], 1)] if care else []
            inputs = [named[name] for name in self.stencils.reads[stencil]]
            results.append(
                self.program.apply(stencil, inputs, place.profiles, scalars.packed(), extent, into)
            )
            blocks[target], named["seen"] = results[-1].blocks[0], results[-1].blocks[-1]
            source = target
        memory = self.forcing.renewed(scalars)
        later = clock._replace(time=end, step=clock.step + 1, earlier=clock.time, memory=memory)
        return Work(*blocks), later, results

    def scalars(self, numbers: Numbers, clock: Clock, dt: Any, end: Any) -> Scalars:
        speed, moment = numbers.units.speed, None
        if self.setup.scheme.hooks:
            means = {name: dict.fromkeys(keys, 0.0) for name, keys in self.stencils.means.items()}
            given = (
                numbers.cfl,
                numbers.physics,
                numbers.units,
                numbers.parameters,
                clock.memory,
                means,
            )
            moment = Moment(clock.time, dt, end, clock.time, *given)
        return Scalars(dt * speed / self.narrowest, numbers.physics.in_units(speed), moment)

    def longest(self, numbers: Numbers, rate: jax.Array) -> jax.Array:
        """The time step for a crossing rate, and so also the rate for a time step."""
        step: jax.Array = numbers.cfl * self.narrowest / (rate * numbers.units.speed)
        return step
