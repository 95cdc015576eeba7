"""Neighbours and vectors."""

from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

Array = Any  # a JAX array in a step; set-up and output pass NumPy arrays through the same code
T = TypeVar("T")


def namespace(*arrays: Array) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, else `numpy`, which compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def vector(*components: Array) -> Array:
    xp = namespace(*components)
    return xp.stack(xp.broadcast_arrays(*components))


def below(q: Array, axis: int) -> Array:
    """`q` in the previous cell along a grid axis."""
    return jnp.roll(q, 1, axis - 3)


def above(q: Array, axis: int) -> Array:
    """`q` in the next cell along a grid axis."""
    return jnp.roll(q, -1, axis - 3)


def across(q: Array, axis: int) -> Array:
    """The change of a face value from a cell's lower face to its upper face."""
    return above(q, axis) - q


def dot(a: Array, b: Array) -> Array:
    """A scalar product in which the last two components can be exchanged exactly."""
    return a[0] * b[0] + (a[1] * b[1] + a[2] * b[2])


def turned(values: Any, axis: int) -> Any:
    """A `Gas` or `Conserved` in the frame whose x is `axis`. Turning by `-axis` undoes it."""
    vectors = {name: getattr(values, name, None) for name in ("v", "momentum", "B")}
    return replace(
        values,
        **{
            name: namespace(value).roll(value, -axis, 0)
            for name, value in vectors.items()
            if value is not None
        },
    )


def where(condition: Array, chosen: T, otherwise: T) -> T:
    """`jnp.where` on every array of a `Gas`, a `Conserved` or a tuple."""
    result: T = jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
    return result
