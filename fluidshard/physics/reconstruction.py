"""Reconstruction: a variable on a cell's lower and upper faces, from its cell averages.

A reconstruction is `f(q, axis) -> (lower, upper)`, where `axis` is ready for `jnp.roll`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp

from fluidshard.physics.arrays import Array

Reconstruction = Callable[[Array, int], tuple[Array, Array]]
Limiter = Callable[[Array, Array], Array]


def constant(q: Array, axis: int) -> tuple[Array, Array]:
    """First order (Godunov 1959)."""
    return q, q


def minmod(behind: Array, ahead: Array) -> Array:
    """The smaller of two slopes, or none at an extremum. The most diffusive limiter."""
    return jnp.maximum(jnp.minimum(behind, ahead), jnp.minimum(jnp.maximum(behind, ahead), 0))


def van_leer(behind: Array, ahead: Array) -> Array:
    """The harmonic mean of two slopes (van Leer 1974)."""
    product = behind * ahead
    monotone = product > 0
    return 2 * jnp.where(monotone, product / jnp.where(monotone, behind + ahead, 1), 0)


def monotonized_central(behind: Array, ahead: Array) -> Array:
    """The central slope, up to twice either one-sided slope (van Leer 1977)."""
    return minmod(0.5 * (behind + ahead), 2 * minmod(behind, ahead))


def superbee(behind: Array, ahead: Array) -> Array:
    """The steepest slope that adds no variation (Roe 1986). It squares off smooth waves."""
    first, second = minmod(2 * behind, ahead), minmod(behind, 2 * ahead)
    return jnp.where(jnp.abs(first) > jnp.abs(second), first, second)


@dataclass(frozen=True)
class PLM:
    """Piecewise linear and second order (van Leer 1979), with slopes `limiter(behind, ahead)`."""

    limiter: Limiter = van_leer

    def __post_init__(self) -> None:
        if not callable(self.limiter):
            raise TypeError(f"limiter must be a function such as fs.minmod, not {self.limiter!r}")

    def __call__(self, q: Array, axis: int) -> tuple[Array, Array]:
        half = 0.5 * self.limiter(q - jnp.roll(q, 1, axis), jnp.roll(q, -1, axis) - q)
        return q - half, q + half

    def __repr__(self) -> str:
        return f"plm ({getattr(self.limiter, '__name__', self.limiter)})"


plm = PLM()
