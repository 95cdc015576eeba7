"""Visiting the steps of a march last first, with few states kept (Griewank & Walther 2000)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_MOST_REPEATS = 200


def stride(steps: Any, slots: Any, most: int) -> Any:
    """How far to go before keeping a state, to reverse so many steps with the fewest repeats.

    `slots` counts the state that the first of them starts from, and is at most `most`.
    """
    # With c slots and no step taken more than t times, entry [c, t + 2] of them can be reversed.
    reach = jnp.asarray(
        [
            [0, 0, *(min(math.comb(c + t, t), 2**62) for t in range(_MOST_REPEATS))]
            for c in range(most + 1)
        ]
    )
    repeats = jnp.minimum((reach[slots] < steps).sum(), _MOST_REPEATS + 1)
    least = jnp.maximum(reach[slots, repeats - 2], steps - reach[slots - 1, repeats])
    return jnp.clip(least, 1, steps - 1)


def in_reverse(
    first: Any,
    steps: Any,
    slots: int,
    load: Callable[[Any], Any],
    advance: Callable[[Any, Any], Any],
    save: Callable[[Any], Any],
    undo: Callable[[Any, Any], Any],
    carry: Any,
) -> Any:
    """`carry = undo(carry, live)` for the state before each of so many steps, last first.

    A state is kept in the form of `first`. `load` makes it live, `advance(live, count)` steps it,
    and `save` gives the form to keep.
    """

    def keep(stack: Any, top: Any, entry: Any) -> Any:
        return jax.tree.map(
            lambda s, x: lax.dynamic_update_index_in_dim(s, x, top, 0), stack, entry
        )

    def turn(outer: Any) -> Any:
        stack, top, left, carry = outer
        at, kept = jax.tree.map(lambda s: lax.dynamic_index_in_dim(s, top, 0, False), stack)

        def leg(inner: Any) -> Any:
            stack, top, at, live = inner
            count = stride(left - at, slots - top, slots)
            live, at = advance(live, count), at + count
            # A branch would make XLA copy the stack, and a loop of one turn or none does not.
            more = (at < left - 1).astype(top.dtype)
            stack = lax.fori_loop(0, more, lambda _, s: keep(s, top + 1, (at, save(live))), stack)
            return stack, top + more, at, live

        stack, top, _, live = lax.while_loop(
            lambda inner: inner[2] < left - 1, leg, (stack, top, at, load(kept))
        )
        spent = stack[0][top] == left - 1
        return stack, top - spent, left - 1, undo(carry, live)

    entry = np.int64(0), first
    stack = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), entry)
    return lax.while_loop(
        lambda outer: outer[2] > 0, turn, (keep(stack, 0, entry), np.int64(0), steps, carry)
    )[-1]
