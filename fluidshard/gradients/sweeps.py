"""The loops that carry a tangent through a march, and a cotangent back through it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.gradients.checkpoints import in_reverse
from fluidshard.halos import Place
from fluidshard.stages import Care, Inputs
from fluidshard.start import Start
from fluidshard.stencil.calculus.program import Differentiable
from fluidshard.stencil.graph import Results
from fluidshard.step import Clock, Step, Work
from fluidshard.stepper import Stepper

_TIED = 64  # units in the last place within which crossing rates count as equal


class Varied(NamedTuple):
    """What has a derivative: its values, or a tangent or a cotangent of them."""

    numbers: Any  # those of the leaves of `Numbers` that vary
    time: Any
    memory: Any
    fields: Any  # within a loop, a block


class Sweeps:
    """For a march in which the `flags` say which leaves of `Numbers` vary."""

    def __init__(self, stepper: Stepper, flags: tuple[bool, ...]) -> None:
        self.stepper, self.flags = stepper, flags
        self.backend, self.stored = stepper.backend, stepper.setup.domain.layout
        layout, frame = stepper.layout, stepper.program.frame
        self.bounded = tuple(
            a for a in range(3) if not frame.size[a] == layout.capacity[a] == layout.cells[a]
        )
        self.fastest = _fastest(stepper.stencils)

    def varied(self, start: Start) -> Varied:
        leaves = zip(jax.tree.leaves(start.numbers), self.flags, strict=True)
        numbers = [leaf for leaf, varies in leaves if varies]
        return Varied(numbers, start.clock.time, start.clock.memory, start.fields)

    def holding(self, start: Start, values: Varied) -> Start:
        numbers = start.numbers
        if values.numbers is not None:
            given, (leaves, structure) = iter(values.numbers), jax.tree.flatten(numbers)
            pairs = zip(leaves, self.flags, strict=True)
            numbers = jax.tree.unflatten(structure, [next(given) if v else x for x, v in pairs])
        clock = start.clock._replace(time=values.time, memory=values.memory)
        return Start(numbers, clock, values.fields)

    def tangent(self, care: bool, start: Start, end: Clock, place: Place, given: Varied) -> Varied:
        stepper = self.stepper

        def on_block(common: Any, place: Place, own: Any) -> Any:
            (numbers, clock, moving), (fields, tangents) = common[:3], own

            def step(carry: tuple[Clock, Work, Varied]) -> tuple[Clock, Work, Varied]:
                clock, work, moving = carry
                here = Start(numbers, clock, work.current)
                later, work = stepper.through(
                    care, (numbers._replace(last_step=clock.step + 1), clock), place, work
                )
                # A step that cannot be taken ends the loop, as it ended the march.
                later = later._replace(step=clock.step + 1)
                return later, work, self._either(False, care, here, later, place, moving)

            clock, work = stepper.enter((numbers, clock), place, fields)
            moving = moving._replace(fields=stepper.program.pack(tangents))
            *_, moving = lax.while_loop(
                lambda carry: carry[0].step < common[3], step, (clock, work, moving)
            )
            return moving._replace(fields=None), stepper.leave(None, place, moving.fields)[1]

        common = *start[:2], given._replace(fields=None), end.step
        own = stepper.to_stepping(start.fields), stepper.to_stepping(given.fields)
        found, fields = stepper.on_blocks(on_block, common, place, own)
        zeros = jax.tree.map(jnp.zeros_like, found.numbers)
        return found._replace(numbers=zeros, fields=stepper.from_stepping(fields))

    def adjoint(
        self, care: bool, slots: int, start: Start, end: Clock, place: Place, given: Varied
    ) -> Varied:
        stepper, program = self.stepper, self.stepper.program

        def on_block(common: Any, place: Place, own: Any) -> Any:
            (numbers, first, seeds, end), (fields, cotangents) = common, own

            def load(kept: tuple[Clock, Any]) -> tuple[Clock, Work]:
                return kept[0], stepper.work_around(program.pack(kept[1]))

            def advance(live: tuple[Clock, Work], count: Any) -> tuple[Clock, Work]:
                goal = numbers._replace(last_step=live[0].step + count)
                return stepper.through(care, (goal, live[0]), place, live[1])

            def save(live: tuple[Clock, Work]) -> tuple[Clock, Any]:
                return live[0], stepper.leave(None, place, live[1].current)[1]

            def undo(carry: tuple[Clock, Varied], live: tuple[Clock, Work]) -> Any:
                here = Start(numbers, live[0], live[1].current)
                return live[0], self._either(True, care, here, carry[0], place, carry[1])

            live = stepper.enter((numbers, first), place, fields)
            leaving = jax.vjp(lambda block: stepper.leave(None, place, block)[1], live[1].current)
            # Each block has its own copy of what is common, and so a share of its cotangent.
            seeds = jax.tree.map(lambda x: x / stepper.layout.count, seeds)
            seeds = seeds._replace(
                numbers=jax.tree.map(jnp.zeros_like, seeds.numbers),
                fields=leaving[1](cotangents)[0],
            )
            _, found = in_reverse(
                save(live), end.step - first.step, slots, load, advance, save, undo, (end, seeds)
            )
            (pieces,) = jax.vjp(program.pack, fields)[1](found.fields)
            shares = found._replace(fields=None)
            return jax.tree.map(self._total, shares), stepper.trimmed(place, pieces)

        fields, back = jax.vjp(stepper.to_stepping, start.fields)
        shapes = jax.eval_shape(
            lambda *a: stepper.on_blocks(self._passed, None, *a)[1], place, fields
        )
        (cotangents,) = jax.linear_transpose(stepper.from_stepping, shapes)(given.fields)
        common = *start[:2], given._replace(fields=None), end
        found, pieces = stepper.on_blocks(on_block, common, place, (fields, cotangents))
        return found._replace(fields=back(pieces)[0])

    def _passed(self, _: None, place: Place, fields: Any) -> Any:
        return self.stepper.leave(None, place, self.stepper.program.pack(fields))

    def _total(self, share: jax.Array) -> jax.Array:
        return self.backend.total(self.stored, share)

    def _either(
        self, reverse: bool, care: bool, here: Start, later: Clock, place: Place, given: Varied
    ) -> Varied:
        """Carry a derivative through the step from `here`, as that step was taken."""

        def through(careful: bool) -> Varied:
            marks, halvings = None, 0
            if careful:
                work = self.stepper.work_around(here.fields)
                last = self.stepper.step.attempts(
                    here.numbers, place, place.extent, here.clock, work
                )
                marks, halvings = last.marks, last.halvings
            step = functools.partial(self._step, reverse, here, place, marks, halvings)
            if reverse:
                found: Varied = jax.vjp(step, self.varied(here))[1](given)[0]
                return found
            return Varied(*jax.jvp(step, (self.varied(here),), (given,))[1])

        if not care:
            return through(False)
        result: Varied = lax.cond(
            later.mended == later.step, lambda: through(True), lambda: through(False)
        )
        return result

    def _step(
        self, reverse: bool, here: Start, place: Place, marks: Any, halvings: Any, values: Varied
    ) -> Varied:
        """One step, in which the choices that keep the gas physical are made already."""
        stepper, (numbers, clock, block) = self.stepper, self.holding(here, values)
        program: Any = Differentiable(
            stepper.program, reverse, self._scalars(here), self.bounded, place.extent
        )
        step = Step(stepper.setup, stepper.stencils, program, stepper.layout)
        # Filled any later, the block would have to be copied for the adjoint of what follows.
        care = Care.NONE if marks is None else Care.MARKS
        block = step.halo("previous", 0, care).fill(block, place)

        # The time step moves with the mean of the rates of the cells that set it.
        least = lax.stop_gradient(step.longest(numbers, clock.dt))
        least = least * (1 - _TIED * np.finfo(block.dtype).eps)
        scalars = step.scalars(numbers, clock, 0.0, clock.time)._replace(dt=least)
        sums = program.apply(self.fastest, [block], place.profiles, scalars.packed(), place.extent)
        rates, cells = self._total(sums.sums)
        dt = step.longest(numbers, rates / lax.stop_gradient(cells))
        clock = clock._replace(dt=clock.dt + (dt - lax.stop_gradient(dt)))

        work, later, _ = step.stages(
            numbers,
            place,
            place.extent,
            clock,
            step.shortened(numbers, clock, halvings),
            stepper.work_around(block),
            care,
            marks,
            filled=True,
        )
        return Varied(values.numbers, later.time, later.memory, work.following)

    def _scalars(self, here: Start) -> frozenset[int]:
        """The scalars of the stencils that may vary, found by following NaN to them."""
        with jax.ensure_compile_time_eval():
            ones = jax.tree.map(lambda x: np.ones(x.shape), here._replace(fields=[]))
            numbers, clock, _ = self.holding(ones, jax.tree.map(_unknown, self.varied(ones)))
            numbers = numbers._replace(units=ones.numbers.units)
            scalars = self.stepper.step.scalars(numbers, clock, np.nan, np.nan)
            if moment := scalars.moment:
                means = jax.tree.map(_unknown, moment.means)
                scalars = scalars._replace(moment=moment._replace(means=means))
            return frozenset(np.flatnonzero(np.isnan(scalars.packed())).tolist())


def _unknown(value: Any) -> Any:
    return value * np.nan


@functools.lru_cache(maxsize=32)
def _fastest(stencils: Any) -> Any:
    """The sum and the number of the crossing rates that reach the scalar `dt`."""

    def work(inputs: Inputs) -> Results:
        rate = inputs.health().maxima[0]
        return Results(sums=[jnp.where(rate >= inputs.dt, rate, 0), rate >= inputs.dt])

    return stencils._trace(work, ["previous"], required=False)


@functools.lru_cache(maxsize=32)
def sweeps(stepper: Stepper, flags: tuple[bool, ...]) -> Sweeps:
    stepper.setup.domain.require_one_process("derivatives of evolve")
    return Sweeps(_with_slack(stepper), flags)


@functools.lru_cache(maxsize=32)
def _with_slack(stepper: Stepper) -> Stepper:
    return Stepper(stepper.setup, stepper.threads, slack=True)
