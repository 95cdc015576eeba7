"""Marching a state through time."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import compilation, health, memory
from fluidshard.domain import Setup
from fluidshard.grid import whole_number
from fluidshard.model import Model
from fluidshard.physics.equations import number
from fluidshard.state import State, on_host
from fluidshard.stepper import Clock, Numbers, Work, stepper, stuck, unfinished

_CHUNK_SECONDS = 0.2
_FIRST_CHUNK_UPDATES = 500_000
_NEVER = np.int64(2**62)


def evolve(model: Model, state: State, *, until: Any = None, steps: Any = None) -> State:
    """The state at time `until`, or after `steps` more steps. The input is left as it is.

    Raises:
        UnphysicalError: If a density or pressure stops being positive and finite, or the time
            step collapses. Under `jit` or `vmap` the error is JAX's, and names no cell.
    """
    if (until is None) == (steps is None):
        raise ValueError("give either until=, the time to stop at, or steps=, a number of steps")
    if until is not None:
        until = on_host(number(until, "until"))
    elif not _traced(steps):
        steps = whole_number(steps, "steps", 0)
    if _traced((model, state, until, steps)):
        return March(model, state, traced=True).in_one_loop(until, steps)
    march = March(model, state)
    for _ in march.in_chunks(until, steps):
        pass
    return march.finish()


def _traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


class March:
    """A state in the stepper's own blocks, where it can take many steps with no copying."""

    def __init__(self, model: Model, state: State, traced: bool = False) -> None:
        if not isinstance(model, Model):
            raise TypeError(f"the first argument must be an fs.Model, not {type(model).__name__}")
        if not isinstance(state, State):
            raise TypeError(f"a state comes from model.state(initial); got {type(state).__name__}")
        setup = Setup.of(model)
        self.stepper = stepper(setup)
        memory.require(setup, memory.marching(self.stepper))
        state = state.moved_to(setup)
        self.template = dataclasses.replace(state, fields={}, physics=model.physics)
        numbers = Numbers(model.physics, model.cfl, state.units.speed, np.float64(0), _NEVER)
        self.numbers = on_host(numbers)
        fields = [state.fields[field.name] for field in setup.scheme.fields]
        self.phases = self.stepper.phases
        if not traced:
            self.phases = compilation.on_all_processes(self.stepper)
            fields = jax.device_put(fields, self.phases.begin.input_shardings[0][2])
        dt, self.work = self.phases.begin(self.numbers, self.stepper.place, fields)
        self.clock = on_host(Clock(state.time, state.step, dt))
        self.chunk = max(2, _FIRST_CHUNK_UPDATES // int(np.prod(setup.domain.layout.capacity)))

    def in_one_loop(self, until: Any, steps: Any) -> State:
        goal, first = self._goal(until, steps), self.clock
        self.clock, work = self.phases.advance((goal, first), self.stepper.place, self.work)
        if work.following is not None:
            odd = (self.clock.step - first.step) % 2 == 1
            work = work._replace(current=jnp.where(odd, work.following, work.current))
        state = self._state(work.current)
        for failed, message in (
            (goal.until < first.time, "until lies before the state's time"),
            (
                stuck(self.clock, goal.until),
                "the gas became unphysical, or the time step collapsed; call evolve outside jit "
                "and vmap to see the step, the cell and the variable",
            ),
        ):
            state = eqx.error_if(state, failed, message)
        return state

    def in_chunks(self, until: Any = None, steps: Any = None) -> Iterator[Clock]:
        """Step to the goal, coming up for air a few times a second, so that Ctrl-C works."""
        first = self.clock
        goal, backend = self._goal(until, steps), self.stepper.backend
        if goal.until < first.time:
            raise ValueError(f"until={until} lies before the state's time, {first.time}")
        while unfinished(self.clock, goal) and not stuck(self.clock, goal.until):
            started, last = time.perf_counter(), min(goal.last_step, self.clock.step + self.chunk)
            taken = self._advance(goal._replace(last_step=last))
            seconds = max(backend.share(time.perf_counter() - started))
            if taken == self.chunk:
                self.chunk = 2 * max(1, int(taken * min(8, _CHUNK_SECONDS / seconds)) // 2)
            yield self.clock
        if stuck(self.clock, goal.until):
            staged = self.clock.step > first.step and len(self.stepper.halos) > 1
            between = self._state(self.work.between) if staged else None
            raise health.diagnose(self.state(), between, float(self.clock.dt))

    def state(self) -> State:
        return self._state(self.work.current)

    def finish(self) -> State:
        """The state, at the price of the march: its blocks are freed to make room."""
        self.work = Work(self.work.current, None, None)
        return self.state()

    def _advance(self, goal: Numbers) -> int:
        before = self.clock
        clock, work = self.phases.advance((goal, before), self.stepper.place, self.work)
        self.clock = jax.device_get(clock)
        taken = int(self.clock.step - before.step)
        swap = taken % 2 and work.following is not None
        self.work = Work(work.following, work.current, work.between) if swap else work
        return taken

    def _goal(self, until: Any, steps: Any) -> Numbers:
        if until is None:
            return self.numbers._replace(
                until=np.float64(np.inf), last_step=self.clock.step + steps
            )
        return self.numbers._replace(until=until)

    def _state(self, block: jax.Array) -> State:
        fields = self.phases.finish(self.stepper.place, block)
        names = [field.name for field in self.stepper.setup.scheme.fields]
        return dataclasses.replace(
            self.template,
            fields=dict(zip(names, fields, strict=True)),
            time=jnp.asarray(self.clock.time),
            step=jnp.asarray(self.clock.step),
        )
