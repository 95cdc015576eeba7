"""A state on its way through time."""

import time
from typing import Any

import jax
import numpy as np

from fluidshard import compilation, health
from fluidshard.host import HostState
from fluidshard.start import NEVER, Start, state_of
from fluidshard.state import State, on_host
from fluidshard.step import Numbers, Work
from fluidshard.stepper import Stepper, running, stuck, unfinished

_CHUNK_SECONDS = 0.4
_FIRST_CHUNK_UPDATES = 500_000


class March:
    """A state in the stepper's own blocks, where it can take many steps with no copying."""

    def __init__(self, stepper: Stepper, start: Start) -> None:
        self.stepper, self.phases = stepper, compilation.on_all_processes(stepper)
        self.numbers, first = on_host((start.numbers, start.clock))
        fields = jax.device_put(start.fields, self.phases.begin.input_shardings[0][2])
        clock, self.work = self.phases.begin((self.numbers, first), stepper.place, fields)
        self.clock, self.first_step = on_host(clock), first.step
        cells = int(np.prod(stepper.setup.domain.layout.capacity))
        # Steps to take in one call, without care and with it.
        self.chunks = [max(2, _FIRST_CHUNK_UPDATES // (cells * cost)) for cost in (1, 10)]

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
        if clock.step == self.first_step:
            return False
        self.work = Work(self.work.following, None, None)
        self.clock = clock._replace(time=clock.earlier, step=clock.step - 1)
        return True

    def host(self) -> HostState:
        """The state on the host. On a CPU it is a view of the blocks: drop it before stepping."""
        program, setup = self.stepper.program, self.stepper.setup
        if not program.on_host:
            return self.state().host()
        domain, shapes = setup.domain, [setup.domain.stored_shape(f) for f in setup.scheme.fields]
        blocks: list[Any] = [
            np.asarray(b) for b in domain.backend.pieces(domain.layout, self.work.current)
        ]
        return state_of(setup, Start(self.numbers, self.clock, [])).host(
            [program.unpack(b, *pair) for pair in enumerate(shapes)] for b in blocks
        )

    def state(self) -> State:
        return self._state(self.work.current)

    def end(self) -> Start:
        """Where it stands, at the price of the march: its blocks are freed to make room."""
        self.work = Work(self.work.current, None, None)
        return self._here(self.work.current)

    def finish(self) -> State:
        """The same as a state."""
        return state_of(self.stepper.setup, self.end())

    def goal(self, until: Any = None, steps: Any = None, pause: float = np.inf) -> Numbers:
        """To stop at time `until`, after `steps` more steps, or once past `pause`."""
        return self.numbers._replace(
            until=np.float64(np.inf) if until is None else until,
            last_step=NEVER if steps is None else self.clock.step + steps,
            pause=np.float64(pause),
        )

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

    def _here(self, block: jax.Array) -> Start:
        return Start(self.numbers, self.clock, self.phases.finish(self.stepper.place, block))

    def _state(self, block: jax.Array) -> State:
        return state_of(self.stepper.setup, self._here(block))
