"""Marching a state through time."""

import logging
from typing import Any

import jax

from fluidshard.grid import whole_number
from fluidshard.health import summary
from fluidshard.march import March
from fluidshard.model import Model
from fluidshard.physics.equations import number
from fluidshard.state import State, on_host

_log = logging.getLogger("fluidshard")


def evolve(model: Model, state: State, *, until: Any = None, steps: Any = None) -> State:
    """The state at time `until`, or after `steps` more steps. The input is left as it is.

    Raises:
        UnphysicalError: If a value stops being finite, or the time step collapses.
            Under `jit` or `vmap` the error is JAX's, and names no cell.
    """
    if (until is None) == (steps is None):
        raise ValueError("give either until=, the time to stop at, or steps=, a number of steps")
    if until is not None:
        until = on_host(number(until, "until"))
    elif not _traced(steps):
        steps = whole_number(steps, "steps", 0)
    # Inside a jit that closes over all of them, only what JAX makes anew is traced.
    if _traced((model, state, until, steps, jax.device_put(0))):
        return March(model, state, traced=True).in_one_loop(until, steps)
    march = March(model, state)
    if until is not None and until < march.clock.time:
        raise ValueError(f"until={until} lies before the state's time, {march.clock.time}")
    goal = march.goal(until, steps)
    while march.stride(goal):
        pass
    result = march.finish()
    if model.parallel.process == 0 and (told := summary(result.repairs, since=state.repairs)):
        # Only floors and entropy change what is conserved.
        counts = ((r.floored_cells, r.entropy_cells) for r in (state.repairs, result.repairs))
        added = next(counts) != next(counts)
        _log.log(logging.WARNING if added else logging.INFO, "%s", told)
    return result


def _traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))
