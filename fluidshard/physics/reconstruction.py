"""Reconstruction: a variable on a cell's lower and upper faces, from its cell averages.

A reconstruction is `f(q, axis) -> (lower, upper)`, where `axis` is ready for `jnp.roll`.
"""

import functools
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


def _smallest_alike(first: Array, *others: Array) -> Array:
    """`first`, or if smaller twice the least of the others; and 0 unless all have one sign."""
    low, high = (functools.reduce(pick, others) for pick in (jnp.minimum, jnp.maximum))
    return jnp.clip(first, 2 * jnp.minimum(high, 0), 2 * jnp.maximum(low, 0))


def ppm(q: Array, axis: int) -> tuple[Array, Array]:
    """Piecewise parabolic (Colella & Woodward 1984). Use it with `rk3`.

    Its limiter keeps smooth extrema (Colella & Sekora 2008). Where the bend keeps its sign, the
    face values are upwinded to fifth order.
    """
    behind = q - jnp.roll(q, 1, axis)
    ahead = jnp.roll(behind, -1, axis)
    bend = ahead - behind
    before, after = jnp.roll(bend, 1, axis), jnp.roll(bend, -1, axis)
    upwinding = 0.2 * minmod(2 * bend - (before + after), _smallest_alike(bend, before, after))

    def sag(step: Array, beyond: Array) -> Array:
        """Of a face below the mean of its two cells. Outside their range, it is limited."""
        own = 0.5 * (bend + beyond) + upwinding
        within = jnp.abs(own) <= 3 * jnp.abs(step)
        return jnp.where(within, own, _smallest_alike(own, bend, beyond)) * (1 / 6)

    down, up = 0.5 * behind + sag(behind, before), 0.5 * ahead - sag(ahead, after)
    extremum = (down * up <= 0) | (behind * ahead <= 0)
    own = 6 * (up - down)
    kept = _smallest_alike(own, bend, before, after) / jnp.where(own == 0, 1, own)
    # A parabola is monotone up to a ratio of 2. Stopping short of that damps ringing at shocks.
    # Beside a smooth extremum, where the whole bend is kept, that would cost the order.
    most = 1.9 + 0.1 * kept
    down, up = (
        jnp.where(extremum, a * kept, minmod(a, most * b)) for a, b in ((down, up), (up, down))
    )
    return q - down, q + up


def weno_z(q: Array, axis: int) -> tuple[Array, Array]:
    """Weighted essentially non-oscillatory and fifth order (Borges et al. 2008). Use `rk3`."""
    behind = q - jnp.roll(q, 1, axis)
    far_behind, ahead, far_ahead = (jnp.roll(behind, n, axis) for n in (1, -1, -2))
    bent = (13 / 3) * (ahead - behind) ** 2
    roughness = (
        jnp.roll(bent, 1, axis) + (3 * behind - far_behind) ** 2,
        bent + (behind + ahead) ** 2,
        jnp.roll(bent, -1, axis) + (3 * ahead - far_ahead) ** 2,
    )
    spread = jnp.abs(roughness[0] - roughness[2])
    # A bound on the ratios, which is relative so that no unit is assumed.
    least = 1e-12 * spread + jnp.finfo(q.dtype).tiny ** 0.5
    left, middle, right = (1 + (spread / (r + least)) ** 2 for r in roughness)

    def rise(away: Array, toward: Array, d: tuple[Array, ...]) -> Array:
        """To one face. `d` are the four differences, in order towards that face and past it."""
        weights = away, 6 * middle, 3 * toward
        rises = 5 * d[1] - 2 * d[0], d[1] + 2 * d[2], 4 * d[2] - d[3]
        a, b, c = (w * r for w, r in zip(weights, rises, strict=True))
        return (a + b + c) / (6 * (weights[0] + weights[1] + weights[2]))

    differences = far_behind, behind, ahead, far_ahead
    return q - rise(right, left, differences[::-1]), q + rise(left, right, differences)


@dataclass(frozen=True)
class Characteristic:
    """Applies `method` to the amplitudes of waves, rather than to the primitive variables.

    It rings less behind shocks, and costs more.
    """

    method: Reconstruction

    def __post_init__(self) -> None:
        if not callable(self.method) or isinstance(self.method, Characteristic | type):
            raise TypeError(f"method must be a reconstruction such as fs.ppm, not {self.method!r}")

    def __call__(self, q: Array, axis: int) -> tuple[Array, Array]:
        return self.method(q, axis)

    def __repr__(self) -> str:
        return f"characteristic {getattr(self.method, '__name__', self.method)}"


def reach(method: Reconstruction) -> int:
    """Cells to either side that a method may read. Those that it does not read cost nothing."""
    if isinstance(method, Characteristic):
        return reach(method.method)
    known: dict[Reconstruction, int] = {constant: 0, ppm: 2, weno_z: 2}
    return 1 if isinstance(method, PLM) else known.get(method, 8)


def bounded(method: Reconstruction) -> bool:
    """Whether it is known to keep each face value between those of the face's two cells."""
    built_in = minmod, van_leer, monotonized_central, superbee
    return method is constant or (isinstance(method, PLM) and method.limiter in built_in)
