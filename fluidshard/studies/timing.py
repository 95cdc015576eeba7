"""Getting a model under way, with each cost timed apart from the others."""

import time
from collections.abc import Callable
from typing import Any

import jax

from fluidshard import compilation
from fluidshard.domain import Setup
from fluidshard.march import March
from fluidshard.model import Model
from fluidshard.start import start_of
from fluidshard.state import State
from fluidshard.stepper import stepper

FIRST_STEPS = 4


class Trial:
    """A march that has taken its first steps. All processes make the same calls.

    `preparation` has the seconds of the slowest process for what is paid only once.
    """

    def __init__(self, model: Model, initial: Any) -> None:
        self.backend = model.parallel
        self.backend.share(None)
        state, making = self.timed(
            lambda: jax.block_until_ready(
                initial if isinstance(initial, State) else model.state(initial)
            )
        )
        _, compiling = self.timed(lambda: compilation.on_all_processes(stepper(Setup.of(model))))
        self.march, packing = self.timed(lambda: March(*start_of(model, state)))
        connecting = self.march.stepper.step.forcing.warm_up_seconds
        self.preparation = {
            "initial data": making,
            "compilation": max(0.0, compiling - connecting),
            "first call": min(connecting, compiling) + packing + self.seconds_for(FIRST_STEPS),
        }

    def timed(self, function: Callable[[], Any]) -> tuple[Any, float]:
        started = time.perf_counter()
        result = function()
        return result, max(self.backend.share(time.perf_counter() - started))

    def step(self, steps: int) -> None:
        """As `evolve` and `run` do it."""
        goal = self.march.goal(steps=steps)
        while self.march.stride(goal):
            pass

    def seconds_for(self, steps: int) -> float:
        return self.timed(lambda: self.step(steps))[1]

    def steps_in(self, seconds: float) -> int:
        """Warm up, and say how many steps take so long. The loop takes them in pairs."""
        steps = 2
        while (taken := self.seconds_for(steps)) < seconds / 4:
            steps *= 4
        pair = 2 * self.march.stepper.program.rounds
        return pair * max(1, round(steps * seconds / taken / pair))
