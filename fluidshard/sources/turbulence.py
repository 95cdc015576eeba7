"""Driven turbulence, by an Ornstein-Uhlenbeck force (Eswaran & Pope 1988)."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid, whole_number
from fluidshard.physics.arrays import Array
from fluidshard.physics.equations import number, positive
from fluidshard.physics.sources import Rates, Source

_KNOTS = 16  # per correlation time. The modes are drawn at these times, and are linear in between.


def _coarse(values: Array, bits: int) -> Array:
    """With so few bits that sums of products are exact, and so the same on any block."""
    return values + jax.lax.stop_gradient(jnp.round(values * 2.0**bits) * 2.0**-bits - values)


class Turbulence(Source):
    """A random force, which is scaled in each step to put in a given power and no net momentum.

    Its modes depend on the seed, the box and the time, and not on the cells or the steps.

    Args:
        power: Energy per volume and time.
        correlation_time: Of each mode.
        band: The least and the most wavelengths in the box's longest side.
        compressive: The share of the mean square of the force that has no curl.
        seed: A whole number.
    """

    power: Array
    correlation_time: Array
    compressive: Array
    seed: Array
    band: tuple[float, float] = eqx.field(static=True)
    each_stage: ClassVar[bool] = False

    def __init__(
        self,
        power: Any,
        correlation_time: Any,
        *,
        band: Any = (1, 3),
        compressive: Any = 0.0,
        seed: int = 0,
    ) -> None:
        self.power = positive(power, "power")
        self.correlation_time = positive(correlation_time, "correlation_time")
        self.compressive, self.seed = (
            number(compressive, "compressive"),
            np.array(whole_number(seed, "seed", 0)),
        )
        if isinstance(self.compressive, np.ndarray) and not 0 <= self.compressive <= 1:
            raise ValueError(f"compressive is a share from 0 to 1, not {compressive}")
        if self.seed >= 2**32:
            raise ValueError(f"seed must be below 2³², not {seed}")
        if np.shape(band) != (2,) or not 0 <= band[0] <= band[1] < math.inf:
            raise ValueError(
                f"band must be (lowest, highest) wavenumbers, as in (1, 3); got {band!r}"
            )
        self.band = float(band[0]), float(band[1])

    def start(self, grid: Grid) -> dict[str, Array]:
        if (
            len(grid.axes) == 1
            and isinstance(self.compressive, np.ndarray)
            and self.compressive < 1
        ):
            raise ValueError("along one axis every force is compressive; give compressive=1")
        empty = np.zeros((2, *self._modes(grid)[1].shape))
        return {"knot": -2.0, "before": empty, "after": empty}

    def renew(self, at: Any) -> dict[str, Array]:
        return self._drawn_up_to(at.t, at)

    def fields(self, gas: Gas, at: Any) -> dict[str, Array]:
        middle, grid = at.t + 0.5 * at.dt, at.grid
        memory, (numbers, direction, weight) = self._drawn_up_to(middle, at), self._modes(grid)
        share = middle * _KNOTS / self.correlation_time - memory["knot"]
        modes = weight * (memory["before"] + share * (memory["after"] - memory["before"]))
        along = direction * (direction * modes).sum(1, keepdims=True)
        sideways = jnp.sqrt((1 - self.compressive) / max(1, len(grid.axes) - 1))
        real, imaginary = jnp.sqrt(self.compressive) * along + sideways * (modes - along)
        # Each turn takes an axis of modes off the front, and adds one of cells at the back.
        for axis, n in zip(grid.axes, numbers, strict=True):
            cell = jnp.floor(
                (getattr(at, AXES[axis]).ravel() - grid.lower[axis]) / grid.spacing[axis]
            )
            phase = ((2 * cell + 1) * n[:, None]) * (math.pi / grid.cells[axis])
            cos, sin = _coarse(jnp.cos(phase), 22), _coarse(jnp.sin(phase), 22)
            both = _coarse(jnp.concatenate([real, imaginary], 1), 24)
            forward, back = jnp.concatenate([cos, -sin]), jnp.concatenate([sin, cos])
            real, imaginary = (jnp.tensordot(both, table, (1, 0)) for table in (forward, back))
        # The last product is written out, so that it goes straight into the block.
        forces: list[Array] = [
            sum(q[..., None] * row for q, row in zip(c, forward, strict=True)) for c in both
        ]
        return {AXES[a]: f.reshape(gas.rho.shape) for a, f in zip(grid.axes, forces, strict=True)}

    def means(self, gas: Gas, at: Any) -> dict[str, Array]:
        forces = [(at.fields[AXES[a]], gas.v[a], AXES[a]) for a in at.grid.axes]
        return {
            "mass": gas.rho,
            "work": gas.rho * sum(f * v for f, v, _ in forces),
            "square": gas.rho * sum(f * f for f, _, _ in forces),
            **{f"force {name}": gas.rho * f for f, _, name in forces},
            **{f"momentum {name}": gas.rho * v for _, v, name in forces},
        }

    def __call__(self, gas: Gas, at: Any) -> Rates:
        """A force A f puts in A work + A² square dt / 2. Of the two roots, the gentler is taken."""
        means = at.means
        net = {name: means[f"force {name}"] / means["mass"] for name in at.fields}
        work = means["work"] - sum(f * means[f"momentum {name}"] for name, f in net.items())
        square = means["square"] - sum(f * means[f"force {name}"] for name, f in net.items())
        root = jnp.sqrt(work * work + 2 * square * at.dt * self.power)
        size = 2 * self.power / (work + jnp.where(work < 0, -root, root))
        return Rates(
            acceleration=[size * (at.fields[a] - net[a]) if a in net else None for a in AXES],
            dt=self._longest_step(gas, at),
        )

    def _longest_step(self, gas: Gas, at: Any) -> Array:
        """Cold gas at rest must not be kicked across a cell. Once it moves, this is no limit."""
        width = min(at.grid.spacing[axis] for axis in at.grid.axes)
        kick = 0.1 * jnp.cbrt(width * width / self.power * gas.rho)
        moving = sum(jnp.abs(gas.v[axis]) for axis in at.grid.axes) * (at.t * at.t / width)
        return kick + moving + gas.p * (10 / self.power)

    def _modes(self, grid: Grid) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Wavelengths in the box along each axis; and each mode's direction and weight."""
        sides = np.array([grid.upper[axis] - grid.lower[axis] for axis in grid.axes])
        most = (self.band[1] * sides / sides.max() + 1e-9).astype(int)
        if any(2 * n >= grid.cells[axis] for n, axis in zip(most, grid.axes, strict=True)):
            raise ValueError(f"a grid of {grid.cells} cells cannot resolve the band {self.band}")
        # The force is real, so along the last axis half of the modes will do.
        numbers = [np.arange(-n * (i < len(most) - 1), n + 1) for i, n in enumerate(most)]
        k = np.array(
            np.meshgrid(
                *(n * sides.max() / s for n, s in zip(numbers, sides, strict=True)), indexing="ij"
            )
        )
        size = np.maximum(np.linalg.norm(k, axis=0), 0.5)
        inside = (size >= max(self.band[0], 1) - 1e-9) & (size <= self.band[1] + 1e-9)
        if not inside.any():
            raise ValueError(f"no mode of this box lies in the band {self.band}")
        variance = (
            inside * size ** (1.0 - len(most)) * np.where(k[-1] == 0, 0.5, 1)
        )  # alike in each shell
        return numbers, k / size, np.sqrt(variance / variance.sum())

    def _drawn_up_to(self, time: Array, at: Any) -> dict[str, Array]:
        """The memory, with the modes at the knots on both sides of a time."""
        key, kept = jax.random.key(self.seed), math.exp(-1 / _KNOTS)

        def draw(memory: dict[str, Array]) -> dict[str, Array]:
            knot, old = memory["knot"] + 1, memory["after"]
            noise = jax.random.normal(
                jax.random.fold_in(key, (knot + 1).astype(np.uint32)), old.shape
            )
            new = jnp.where(knot < 0, noise, kept * old + math.sqrt(1 - kept * kept) * noise)
            return {"knot": knot, "before": old, "after": _coarse(new, 24)}

        last = jax.lax.stop_gradient(time * _KNOTS / self.correlation_time - 1)
        result: dict[str, Array] = jax.lax.while_loop(
            lambda memory: memory["knot"] <= last, draw, jax.lax.stop_gradient(dict(at.memory))
        )
        return result
