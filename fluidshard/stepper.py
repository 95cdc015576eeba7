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
from fluidshard.halos import Place, after, place_of
from fluidshard.parallel import resources
from fluidshard.scheme import stencils
from fluidshard.step import Clock, Numbers, Step, Work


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


def running(clock: Clock, numbers: Numbers) -> Any:
    return unfinished(clock, numbers) & ~stuck(clock, numbers.until)


class Phases(NamedTuple):
    """The functions of a march, under `jit`, or compiled; then the loops take the work over."""

    begin: Any  # ((numbers, clock), place, fields) -> (clock, work)
    advance: Any  # ((numbers, clock), place, work) -> (clock, work), until a step needs care
    mend: Any  # the same, while steps need care
    finish: Any  # (place, block) -> fields


class Stepper:
    """Puts fields into blocks, steps them, and takes them out again.

    With `slack`, the blocks also serve for derivatives.
    """

    def __init__(self, setup: Setup, threads: int, slack: bool = False) -> None:
        self.setup, self.threads, self.stencils = setup, threads, stencils(setup.scheme)
        self.backend, stored = setup.domain.backend, setup.domain.layout
        self.layout = self.backend.stepping(stored)
        self.device = next(iter(self.backend.devices(stored).values()))
        self.program, self.obstacle = programs.choose(
            setup, self.stencils, self.layout, self.device, threads, slack
        )
        self.step = Step(setup, self.stencils, self.program, self.layout)
        self.extras = [setup.domain.extra(field) for field in setup.scheme.fields]

        def begin(common: tuple[Numbers, Clock], place: Place, fields: list[jax.Array]) -> Any:
            return self.on_blocks(self.enter, common, place, self.to_stepping(fields))

        def advance(common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
            return self.on_blocks(functools.partial(self._loop, False), common, place, work)

        def mend(common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
            return self.on_blocks(functools.partial(self._loop, True), common, place, work)

        def finish(place: Place, block: jax.Array) -> list[jax.Array]:
            return self.from_stepping(self.on_blocks(self.leave, None, place, block)[1])

        self.phases = Phases(jax.jit(begin), jax.jit(advance), jax.jit(mend), jax.jit(finish))
        self.compiled: Phases | None = None  # by the module `compilation`

    def in_one_loop(
        self, common: tuple[Numbers, Clock], place: Place, fields: list[jax.Array]
    ) -> tuple[Clock, list[jax.Array]]:
        """A whole march, for use under `jit`."""
        clock, work = self.phases.begin(common, place, fields)
        through = functools.partial(self.through, True)
        clock, work = self.on_blocks(through, (common[0], clock), place, work)
        return clock, self.phases.finish(place, work.current)

    def on_blocks(self, method: Callable[..., Any], common: Any, place: Place, own: Any) -> Any:
        """Lift `method(common, place, own) -> (common, own)` from one block to all."""
        layout = self.setup.domain.layout
        return self.backend.map(layout, lambda c, o: method(c, *o))(common, (place, own))

    def to_stepping(self, fields: list[jax.Array]) -> list[jax.Array]:
        return [self.backend.to_stepping(self.setup.domain.layout, field) for field in fields]

    def from_stepping(self, fields: list[jax.Array]) -> list[jax.Array]:
        pairs = zip(fields, self.extras, strict=True)
        return [self.backend.from_stepping(self.setup.domain.layout, *pair) for pair in pairs]

    def place_of(self, block: int) -> Place:
        return place_of(self.setup, self.program, self.layout, self.stencils.profiles, block)

    @functools.cached_property
    def place(self) -> Place:
        """All processes must ask for it together."""
        layout, place = self.layout, self.place_of(0)
        with jax.ensure_compile_time_eval():
            if layout.count > 1:
                pieces = map(self.place_of, self.setup.domain.blocks)
                place = jax.tree.map(lambda *each: self.backend.assemble(layout, each), *pieces)
        return place._replace(tables=self.step.forcing.tables())

    # The rest runs on one block, by way of `on_blocks`.

    def enter(self, common: tuple[Numbers, Clock], place: Place, fields: list[jax.Array]) -> Any:
        work = self.work_around(self.program.pack(fields))
        return self.step.first(common[0], place, common[1], work.current), work

    def work_around(self, block: jax.Array) -> Work:
        between = self.program.spare(block)
        return Work(block, self.program.spare(between), between)

    def through(self, care: bool, common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
        """Step to the goal. Without `care`, it is known that no step needs any."""
        numbers, clock = common

        def each_kind(carry: tuple[Clock, Work]) -> tuple[Clock, Work]:
            clock, work = carry
            for kind in (False, True)[: 1 + care]:
                clock, work = self._loop(kind, (numbers, clock), place, work)
                # A branch would make XLA copy the block either way.
                current = lax.fori_loop(
                    0, clock.flipped.astype(int), lambda *_, w=work: w.following, work.current
                )
                clock, work = clock._replace(flipped=np.False_), work._replace(current=current)
            return clock, work

        if not care:
            return each_kind((clock, work))
        return lax.while_loop(lambda carry: running(carry[0], numbers), each_kind, (clock, work))

    def _loop(self, care: bool, common: tuple[Numbers, Clock], place: Place, work: Work) -> Any:
        """Step to the goal, or until the other kind of step is needed."""
        numbers, clock = common

        def going(carry: tuple[Clock, Work]) -> Any:
            return running(carry[0], numbers) & (carry[0].careful == care)

        def step(carry: tuple[Clock, Work]) -> tuple[Clock, Work]:
            """If the loop is over already, the step is taken on no cells."""
            (clock, work), wanted = carry, going(carry)
            waiting = place._replace(extent=after(place.extent, clock.dt))
            stands, later, (old, new, between) = (self.step.careful if care else self.step.fast)(
                numbers, waiting, place.extent * wanted, clock, work
            )
            taken = wanted & stands
            later = jax.tree.map(lambda a, b: a if a is b else jnp.where(taken, a, b), later, clock)
            careful = later.careful | (wanted & ~stands)
            return later._replace(careful=careful, flipped=clock.flipped == taken), Work(
                new, old, between
            )

        def body(carry: tuple[Clock, Work]) -> Any:
            if not self.program.in_place:
                return step(carry)
            # Swapping the blocks would make XLA copy them, so a second step leads back.
            rounds = 1 if care else self.program.rounds
            return lax.fori_loop(0, rounds, lambda _, c: step(step(c)), carry)

        return lax.while_loop(going, body, (clock, work))

    def leave(self, _: None, place: Place, block: jax.Array) -> tuple[None, list[jax.Array]]:
        layout, pieces = self.layout, []
        for number, extra in enumerate(self.extras):
            shape = [
                n + e * (not full)
                for n, e, full in zip(layout.capacity, extra, layout.full, strict=True)
            ]
            pieces.append(self.program.unpack(block, number, shape))
        return None, self.trimmed(place, pieces)

    def trimmed(self, place: Place, pieces: list[jax.Array]) -> list[jax.Array]:
        """With a short block's spare room zeroed, so that a state holds nothing undefined."""
        layout, pieces = self.layout, list(pieces)
        for axis in (a for a in range(3) if min(np.diff(layout.cuts[a])) < layout.capacity[a]):
            for i, (piece, extra) in enumerate(zip(pieces, self.extras, strict=True)):
                index = lax.broadcasted_iota(np.int32, piece.shape, axis)
                pieces[i] = jnp.where(index < place.extent[axis] + extra[axis], piece, 0)
        return pieces


def stepper(setup: Setup) -> Stepper:
    return _stepper(setup, max(1, resources.cores() // len(setup.domain.blocks)))


_stepper = functools.lru_cache(maxsize=32)(Stepper)
