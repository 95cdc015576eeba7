"""A state on its way through time."""

import dataclasses
import time
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard import compilation, health, hooks, memory
from fluidshard.domain import Setup
from fluidshard.host import HostState
from fluidshard.model import Model
from fluidshard.physics.arrays import vector
from fluidshard.physics.repair import Repairs
from fluidshard.state import State, on_host
from fluidshard.step import Clock, Numbers, Work
from fluidshard.stepper import running, stepper, stuck, unfinished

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
        parameters, zero = hooks.arrays_of(model), np.float64(0)
        numbers = Numbers(model.physics, model.cfl, state.units, parameters, zero, _NEVER, zero)
        self.numbers = on_host(numbers)
        fields = [state.fields[field.name] for field in setup.scheme.fields]
        self.phases = self.stepper.phases
        if not traced:
            self.phases = compilation.on_all_processes(self.stepper)
            fields = jax.device_put(fields, self.phases.begin.input_shardings[0][2])
        repairs, memory_ = vector(*on_host(state.repairs)), _memory(model, state)
        clock = Clock(
            state.time, state.step, zero, state.time, np.False_, np.False_, repairs, memory_
        )
        clock, self.work = self.phases.begin(
            (self.numbers, on_host(clock)), self.stepper.place, fields
        )
        self.clock = on_host(clock)
        cells = int(np.prod(setup.domain.layout.capacity))
        # Steps to take in one call, without care and with it.
        self.chunks = [max(2, _FIRST_CHUNK_UPDATES // (cells * cost)) for cost in (1, 10)]

    def in_one_loop(self, until: Any, steps: Any) -> State:
        goal, first = self.goal(until, steps), self.clock

        def both_kinds(carry: tuple[Clock, Work]) -> tuple[Clock, Work]:
            clock, work = carry
            for loop in (self.phases.advance, self.phases.mend):
                clock, work = loop((goal, clock), self.stepper.place, work)
                work = work._replace(current=jnp.where(clock.flipped, work.following, work.current))
                clock = clock._replace(flipped=jnp.zeros_like(clock.flipped))
            return clock, work

        self.clock, work = lax.while_loop(
            lambda c: running(c[0], goal), both_kinds, (first, self.work)
        )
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
        first = self.clock
        while running(self.clock, goal) and self.clock.step == first.step:
            self._advance(goal)
        if stuck(self.clock, goal.until):
            staged = self.clock.step > first.step and len(self.stepper.stencils.stages) > 1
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
        return self._now().host(
            [program.unpack(b, *pair) for pair in enumerate(shapes)] for b in blocks
        )

    def state(self) -> State:
        return self._state(self.work.current)

    def finish(self) -> State:
        """The state, at the price of the march: its blocks are freed to make room."""
        self.work = Work(self.work.current, None, None)
        return self.state()

    def _advance(self, goal: Numbers) -> None:
        before, care = self.clock, bool(self.clock.careful)
        if care and self.phases.mend is None:
            self.phases = compilation.on_all_processes(self.stepper, care=True)
        loop, chunk = self.phases.mend if care else self.phases.advance, self.chunks[care]
        goal = goal._replace(last_step=min(goal.last_step, before.step + chunk))
        started = time.perf_counter()
        clock, work = loop((goal, before), self.stepper.place, self.work)
        clock = jax.device_get(clock)
        self.work = Work(work.following, work.current, work.between) if clock.flipped else work
        self.clock = clock._replace(flipped=np.False_)
        if clock.step - before.step == chunk:
            seconds = max(self.stepper.backend.share(time.perf_counter() - started))
            self.chunks[care] = 2 * max(1, int(chunk * min(8, _CHUNK_SECONDS / seconds)) // 2)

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
        named, now, step = dict(zip(names, fields, strict=True)), *map(jnp.asarray, self.clock[:2])
        return dataclasses.replace(self._now(), fields=named, time=now, step=step)

    def _now(self) -> State:
        """The state without its fields."""
        clock, repairs = self.clock, Repairs(*self.clock.repairs)
        return dataclasses.replace(
            self.template, time=clock.time, step=clock.step, repairs=repairs, memory=clock.memory
        )


def _memory(model: Model, state: State) -> dict[str, Any]:
    """Each source goes on with what the state holds under its name, or else starts afresh."""
    sources = hooks.named(model.sources)
    fresh = hooks.first_memory(sources, model.grid)
    for name in fresh.keys() & state.memory.keys():
        if jax.tree.map(np.shape, fresh[name]) != jax.tree.map(np.shape, state.memory[name]):
            raise ValueError(
                f"the state holds the memory of another kind of {name}; to drop that, make the "
                "state anew, as in model.state(state.gather())"
            )
    return {name: state.memory.get(name, memory) for name, memory in fresh.items()}
