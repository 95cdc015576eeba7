"""A model and a state as the plain numbers and arrays that a march takes, and back."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import hooks, memory
from fluidshard.domain import Setup
from fluidshard.model import Model
from fluidshard.physics.arrays import vector
from fluidshard.physics.repair import Repairs
from fluidshard.state import State, on_host
from fluidshard.step import Clock, Numbers
from fluidshard.stepper import Stepper, stepper

NEVER = np.int64(2**62)


class Start(NamedTuple):
    """Where a march begins; and where it ends, from which another could begin."""

    numbers: Numbers
    clock: Clock
    fields: Any  # a list of them; or within a loop, a block


def start_of(model: Model, state: State) -> tuple[Stepper, Start]:
    """With no goal yet."""
    if not isinstance(model, Model):
        raise TypeError(f"the first argument must be an fs.Model, not {type(model).__name__}")
    if not isinstance(state, State):
        raise TypeError(f"a state comes from model.state(initial); got {type(state).__name__}")
    setup = Setup.of(model)
    engine = stepper(setup)
    memory.require(setup, memory.marching(engine))
    state, never = state.moved_to(setup), np.float64(np.inf)
    numbers = Numbers(
        model.physics, model.cfl, state.units, hooks.arrays_of(model), never, NEVER, never
    )
    clock = Clock(
        time=state.time,
        step=state.step,
        dt=np.float64(0),
        earlier=np.float64(0),
        careful=np.False_,
        mended=np.int64(-1),
        flipped=np.False_,
        repairs=vector(*on_host(state.repairs)),
        memory=_memory(model, state),
    )
    fields = [state.fields[field.name] for field in setup.scheme.fields]
    return engine, Start(*on_host((numbers, clock)), fields)


def state_of(setup: Setup, end: Start) -> State:
    """With no fields, it holds nothing of JAX's."""
    numbers, clock, fields = end
    named = {field.name: array for field, array in zip(setup.scheme.fields, fields, strict=False)}
    time, step = (jnp.asarray(number) if fields else number for number in (clock.time, clock.step))
    repairs = Repairs(*clock.repairs)
    return State(
        named, time, step, numbers.units, numbers.physics, setup.domain, repairs, clock.memory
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
