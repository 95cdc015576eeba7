"""Small changes of the gas as sums of waves along x, and back (Stone et al. 2008, appendix A).

The fast and slow waves are scaled as by Roe & Balsara (1996), so that no limit is singular.
"""

from collections.abc import Sequence

import jax.numpy as jnp

from fluidshard.gas import Gas
from fluidshard.physics.arrays import Array, vector
from fluidshard.physics.equations import Physics


def _root(x: Array) -> Array:
    """A square root that is 0, and has a finite derivative, where `x` is not positive."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


class SoundWaves:
    """Two sound waves, the entropy wave and two shear waves, in `gas`."""

    def __init__(self, gas: Gas, physics: Physics) -> None:
        self.compliance = gas.rho / (physics.index * gas.p)  # 1 / the sound speed²
        self.impedance = jnp.sqrt(gas.rho * (physics.index * gas.p))

    def amplitudes(self, d: Gas) -> list[Array]:
        push = self.impedance * d.v[0]
        return [d.p - push, d.p + push, d.rho - self.compliance * d.p, d.v[1], d.v[2]]

    def change(self, amplitudes: Sequence[Array]) -> Gas:
        left, right, entropy, *shear = amplitudes
        p, u = 0.5 * (left + right), (right - left) * (0.5 / self.impedance)
        return Gas(rho=entropy + self.compliance * p, p=p, v=vector(u, *shear))


class MagneticWaves:
    """Two each of the fast, slow and Alfvén waves, and the entropy wave, in `gas`."""

    def __init__(self, gas: Gas, physics: Physics) -> None:
        self.rho, self.root, (bx, by, bz) = gas.rho, jnp.sqrt(gas.rho), gas.B
        stiffness, transverse = physics.index * gas.p, by * by + bz * bz
        self.compliance, sound = gas.rho / stiffness, jnp.sqrt(stiffness / gas.rho)
        size = _root(transverse)
        self.along = [
            jnp.where(size > 0, b / jnp.where(size > 0, size, 1), 0.5**0.5) for b in (by, bz)
        ]
        self.sign = jnp.where(bx < 0, -1, 1).astype(bx.dtype)

        excess = (bx * bx + transverse) - stiffness
        gap = _root(excess * excess + 4 * stiffness * transverse)  # rho (fast² - slow²)
        tilt = jnp.where(gap > 0, excess / jnp.where(gap > 0, gap, 1), -1)
        self.f, self.s = _root(0.5 * (1 - tilt)), _root(0.5 * (1 + tilt))
        fast = jnp.sqrt(0.5 * ((bx * bx + transverse) + stiffness + gap) / gas.rho)
        slow = sound * jnp.abs(bx) / (self.root * fast)
        self.fast, self.slow, self.impedance = fast * self.f, slow * self.s, sound * self.root

    def amplitudes(self, d: Gas) -> list[Array]:
        (v, v_across), (B, B_across) = (self._turned(q[1], q[2], 1) for q in (d.v, d.B))
        v, B, twist = self.sign * v, self.impedance * B, self.sign * B_across
        pairs = (
            (self.f * d.p + self.s * B, self.rho * (self.fast * d.v[0] - self.slow * v)),
            (self.s * d.p - self.f * B, self.rho * (self.slow * d.v[0] + self.fast * v)),
            (twist, -self.root * v_across),
        )
        waves = [wave for even, odd in pairs for wave in (even - odd, even + odd)]
        return [*waves, d.rho - self.compliance * d.p]

    def change(self, amplitudes: Sequence[Array]) -> Gas:
        lefts, rights, entropy = amplitudes[0:6:2], amplitudes[1:6:2], amplitudes[6]
        fast, slow, twist = (0.5 * (b + a) for a, b in zip(lefts, rights, strict=True))
        ahead, aside, turn = (0.5 * (b - a) for a, b in zip(lefts, rights, strict=True))
        p, scale = self.f * fast + self.s * slow, self.compliance / self.rho
        u = scale * (self.fast * ahead + self.slow * aside)
        v = scale * self.sign * (self.fast * aside - self.slow * ahead)
        B = (self.s * fast - self.f * slow) * (1 / self.impedance)
        return Gas(
            rho=entropy + self.compliance * p,
            p=p,
            v=vector(u, *self._turned(v, -turn * (1 / self.root), -1)),
            B=vector(0 * u, *self._turned(B, self.sign * twist, -1)),
        )

    def _turned(self, y: Array, z: Array, way: int) -> tuple[Array, Array]:
        """To components along the transverse field and across it; or with `way` -1, back."""
        c, s = self.along[0], way * self.along[1]
        return c * y + s * z, c * z - s * y
