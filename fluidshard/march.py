"""A state on its way through time."""

import dataclasses
import time
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import compilation, health, memory
from fluidshard.domain import Setup
from fluidshard.host import HostState
from fluidshard.model import Model
from fluidshard.state import State, on_host
from fluidshard.stepper import Clock, Numbers, Work, stepper, stuck, unfinished

_CHUNK_SECONDS = 0.4
_FIRST_CHUNK_UPDATES = 500_000
_NEVER = np.int64(2**62)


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
        numbers = Numbers(
            model.physics, model.cfl, state.units.speed, np.float64(0), _NEVER, np.float64(0)
        )
        self.numbers = on_host(numbers)
        fields = [state.fields[field.name] for field in setup.scheme.fields]
        self.phases = self.stepper.phases
        if not traced:
            self.phases = compilation.on_all_processes(self.stepper)
            fields = jax.device_put(fields, self.phases.begin.input_shardings[0][2])
        dt, self.work = self.phases.begin(self.numbers, self.stepper.place, fields)
        self.clock = on_host(Clock(state.time, state.step, dt, state.time))
        self.chunk = max(2, _FIRST_CHUNK_UPDATES // int(np.prod(setup.domain.layout.capacity)))

    def in_one_loop(self, until: Any, steps: Any) -> State:
        goal, first = self.goal(until, steps), self.clock
        self.clock, work = self.phases.advance((goal, first), self.stepper.place, self.work)
        if self.stepper.program.in_place:
            odd = (self.clock.step - first.step) % 2 == 1
            work = work._replace(current=jnp.where(odd, work.following, work.current))
        state = self._state(work.current)
        for failed, message in (
            ((goal.cfl <= 0) | (goal.cfl > 1 / len(state.grid.axes)), "this cfl is unstable"),
            (goal.until < first.time, "until lies before the state's time"),
            (
                stuck(self.clock, goal.until),
                "the gas became unphysical, or the time step collapsed; call evolve outside jit "
                "and vmap to see the step, the cell and the variable",
            ),
        ):
            state = eqx.error_if(state, failed, message)
        return state

    def stride(self, goal: Numbers) -> bool:
        """Step towards the goal for a fraction of a second, so that signals are seen soon.

        Returns whether there is further to go.
        """
        first, started = self.clock, time.perf_counter()
        if unfinished(first, goal) and not stuck(first, goal.until):
            last = min(goal.last_step, first.step + self.chunk)
            taken = self._advance(goal._replace(last_step=last))
            seconds = max(self.stepper.backend.share(time.perf_counter() - started))
            if taken == self.chunk:
                self.chunk = 2 * max(1, int(taken * min(8, _CHUNK_SECONDS / seconds)) // 2)
        if stuck(self.clock, goal.until):
            staged = self.clock.step > first.step and len(self.stepper.halos) > 1
            between = self._state(self.work.between) if staged else None
            raise health.diagnose(self.state(), between, float(self.clock.dt))
        return bool(unfinished(self.clock, goal))

    def step_back(self) -> bool:
        """Undo the last step, if there was one, to look at the state. The march ends there."""
        clock = self.clock
        if clock.step == self.template.step:
            return False
        self.work = Work(self.work.following, None, None)
        self.clock = clock._replace(time=clock.earlier, step=clock.step - 1)
        return True

    def host(self) -> HostState:
        """The state on the host. On a CPU it is a view of the blocks: drop it before stepping."""
        program, domain = self.stepper.program, self.template.domain
        if not program.on_host:
            return self.state().host()
        shapes = [domain.stored_shape(field) for field in self.template.physics.fields]
        blocks: list[Any] = [
            np.asarray(b) for b in domain.backend.pieces(domain.layout, self.work.current)
        ]
        now = dataclasses.replace(self.template, time=self.clock.time, step=self.clock.step)
        return now.host([program.unpack(b, *pair) for pair in enumerate(shapes)] for b in blocks)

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
        swap = taken % 2 and self.stepper.program.in_place
        self.work = Work(work.following, work.current, work.between) if swap else work
        return taken

    def goal(self, until: Any = None, steps: Any = None, pause: float = np.inf) -> Numbers:
        """To stop at time `until`, after `steps` more steps, or once past `pause`."""
        return self.numbers._replace(
            until=np.float64(np.inf) if until is None else until,
            last_step=_NEVER if steps is None else self.clock.step + steps,
            pause=np.float64(pause),
        )

    def _state(self, block: jax.Array) -> State:
        fields = self.phases.finish(self.stepper.place, block)
        names = [field.name for field in self.stepper.setup.scheme.fields]
        return dataclasses.replace(
            self.template,
            fields=dict(zip(names, fields, strict=True)),
            time=jnp.asarray(self.clock.time),
            step=jnp.asarray(self.clock.step),
        )
