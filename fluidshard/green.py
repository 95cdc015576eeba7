"""Green's functions of the Laplacian. Lengths are in units of the narrowest cell's width."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

MOMENTS = 3  # that each part of a line tells the others
_NEAR = 12  # widest cells; beyond them the exact potential loses digits, and its series is good


def lattice_modes(
    indices: Sequence[Any], lengths: Sequence[int], widths: dict[int, float], isolated: int | None
) -> Any:
    """The modes of the inverse of the second-order Laplacian, with one isolated axis at most.

    Along that axis each mode of the others falls off geometrically, or grows like |x| / 2 if it is
    their mean. Cut off at half the padded length, those series have closed sums.
    """
    squares = {
        axis: (2 * jnp.sin(np.pi * indices[axis] / lengths[axis]) / width) ** 2
        for axis, width in widths.items()
    }
    total, reflected, mean = sum(squares.values()), 0.0, 0.0
    if isolated is not None:
        width, half = widths[isolated], lengths[isolated] // 2
        across = sum((square for axis, square in squares.items() if axis != isolated), 0.0)
        decay = 2 * jnp.arcsinh(jnp.sqrt(across) * width / 2)
        reflected = (1 - 2 * (indices[isolated] % 2)) * jnp.exp(-decay * half)
        mean = (half * width) ** 2 / 2
    return jnp.where(total > 0, (reflected - 1) / total, mean)


def line_potential(
    source: Any, x: Any, period: int | None, part: Any, tell: Callable[[Any], Any]
) -> Any:
    """The inverse of the second-order Laplacian on one part of a line, by running sums.

    The Green's function is |x| / 2, plus a parabola if it is periodic. So the other parts matter
    only by their moments, which `tell` takes from this one and returns for all, in order.
    """
    powers = jnp.stack([source * x**n for n in range(MOMENTS)])
    parts = tell(powers.sum(1))
    mass, first, second = parts.sum(0)
    before = jnp.where(jnp.arange(len(parts))[:, None] < part, parts, 0).sum(0)
    below = before[:2, None] + jnp.cumsum(powers[:2], 1)
    potential = x * (below[0] - mass / 2) - (below[1] - first / 2)
    if period is None:
        return potential
    return potential - (mass * (x * x + (period**2 - 1) / 6) - 2 * x * first + second) / (
        2 * period
    )


def cell_potential(offsets: Sequence[np.ndarray], widths: Sequence[float], far: float) -> Any:
    """The potential in free space of a uniform cell, so many cells away along two or three axes.

    In two dimensions it vanishes at the distance `far`.
    """
    x = np.broadcast_arrays(*(n * width for n, width in zip(offsets, widths, strict=True)))
    volume, dimensions = math.prod(widths), len(widths)
    near = (r2 := sum(c * c for c in x)) < (_NEAR * max(widths)) ** 2
    r2 = np.where(near, 1.0, r2)
    # A point's potential, and the quadrupole that a cell has unless it is a cube.
    quadrupole = sum(w * w * (dimensions * c * c / r2 - 1) for c, w in zip(x, widths, strict=True))
    quadrupole /= 24 * r2
    if dimensions == 3:
        integral, corner = volume * (1 + quadrupole) / np.sqrt(r2), _box_corner
    else:
        integral, corner = volume * (np.log(r2) / 2 - quadrupole), _rectangle_corner
    centres = [c[near] for c in x]
    integral[near] = sum(
        math.prod(signs)
        * corner([c + s * w / 2 for c, s, w in zip(centres, signs, widths, strict=True)])
        for signs in itertools.product((1, -1), repeat=dimensions)
    )
    if dimensions == 3:
        return -integral / (4 * np.pi)
    return (integral - volume * np.log(far)) / (2 * np.pi)


def _box_corner(point: Sequence[np.ndarray]) -> Any:
    """The integral of 1/r over x, y and z."""
    r = np.sqrt(sum(c * c for c in point))
    turns = ([point[(first + i) % 3] for i in range(3)] for first in range(3))
    return sum(
        x * y * np.arcsinh(z / np.hypot(x, y)) - x * x / 2 * np.arctan(y * z / (x * r))
        for x, y, z in turns
    )


def _rectangle_corner(point: Sequence[np.ndarray]) -> Any:
    """The integral of ln r over x and y."""
    x, y = point
    angles = x * x * np.arctan(y / x) + y * y * np.arctan(x / y)
    return (x * y * (np.log(x * x + y * y) - 3) + angles) / 2
