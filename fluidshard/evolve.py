"""Marching a state through time."""

import functools
import logging
from typing import Any

import equinox as eqx
import jax
import numpy as np

from fluidshard.gradients.rules import differentiable, one_by_one
from fluidshard.grid import whole_number
from fluidshard.health import summary
from fluidshard.march import March
from fluidshard.model import Model
from fluidshard.physics.equations import number
from fluidshard.physics.repair import Repairs
from fluidshard.start import Start, start_of, state_of
from fluidshard.state import State, traced
from fluidshard.stepper import Stepper, stuck

_log = logging.getLogger("fluidshard")


def evolve(
    model: Model,
    state: State,
    *,
    until: Any = None,
    steps: Any = None,
    max_steps: Any = None,
    checkpoints: int = 12,
) -> State:
    """The state at time `until`, or after `steps` more steps. The input is left as it is.

    It works under `jax.jit`, `jax.vmap`, `jax.jvp` and `jax.grad`.

    Args:
        max_steps: With `until`, more steps than this are an error.
        checkpoints: How many states reverse mode keeps. With fewer, it repeats more steps.

    Raises:
        UnphysicalError: If a value stops being finite, or the time step collapses.
            Under `jit` or `vmap` the error is JAX's, and names no cell.
    """
    if (until is None) == (steps is None):
        raise ValueError("give either until=, the time to stop at, or steps=, a number of steps")
    if until is None and max_steps is not None:
        raise ValueError("max_steps= is a bound for until=, and would do nothing with steps=")
    checkpoints = whole_number(checkpoints, "checkpoints", 1)
    name, count = ("max_steps", max_steps) if steps is None else ("steps", steps)
    if count is not None and not traced(count):
        count = whole_number(count, name, 0)
    stepper, start = start_of(model, state)
    start = start._replace(
        numbers=start.numbers._replace(
            until=start.numbers.until if until is None else number(until, "until"),
            last_step=start.numbers.last_step if count is None else start.clock.step + count,
        )
    )
    march: Any = functools.partial(_march, stepper)
    if traced(start):
        march = differentiable(march, stepper, checkpoints)
    return state_of(stepper.setup, march(start)._replace(numbers=start.numbers))


def _march(stepper: Stepper, start: Start) -> Start:
    # Inside a jit that closes over all of it, only what JAX makes anew is traced.
    if traced((start, jax.device_put(0))):
        return _in_one_loop(stepper, start)
    goal = start.numbers
    if goal.until < start.clock.time:
        raise ValueError(f"until={goal.until} lies before the state's time, {start.clock.time}")
    march = March(stepper, start)
    while march.stride(march.numbers):
        pass
    clock = march.clock
    if clock.time < goal.until < np.inf:
        raise RuntimeError(
            f"max_steps={clock.step - march.first_step} reach only time {clock.time:.6g}, and not "
            f"until={goal.until:.6g}; allow more steps"
        )
    before, after = Repairs(*start.clock.repairs), Repairs(*clock.repairs)
    if stepper.backend.process == 0 and (told := summary(after, since=before)):
        # Only floors and entropy change what is conserved.
        counts = ((r.floored_cells, r.entropy_cells) for r in (before, after))
        _log.log(logging.WARNING if next(counts) != next(counts) else logging.INFO, "%s", told)
    return march.end()


def _in_one_loop(stepper: Stepper, start: Start) -> Start:
    goal, first, _ = start
    clock, fields = _loop(stepper)((goal, first), stepper.place, start.fields)
    for failed, message in (
        ((goal.cfl <= 0) | (goal.cfl > 1 / len(stepper.setup.scheme.axes)), "this cfl is unstable"),
        (goal.until < first.time, "until lies before the state's time"),
        (
            stuck(clock, goal.until),
            "the gas became unphysical, or the time step collapsed; call evolve outside jit "
            "and vmap to see the step, the cell and the variable",
        ),
        (
            (clock.time < goal.until) & (goal.until < np.inf),
            "max_steps steps do not reach until; allow more steps",
        ),
    ):
        clock, fields = eqx.error_if((clock, fields), failed, message)
    return Start(goal, clock, fields)


@functools.lru_cache(maxsize=32)
def _loop(stepper: Stepper) -> Any:
    return one_by_one(stepper.in_one_loop)
