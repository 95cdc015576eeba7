"""Smooth problems with a few parameters, and the ways to differentiate them.

As a script, it compares gradients on the backends that are named with those on one device.
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, pi, sin

import fluidshard as fs
from fluidshard.stencil.cpu import memory

POINT = np.array([0.3, 1.5, 0.05, 0.7])  # an amplitude, gamma, the end time, a strength


def objective(magnetic, cells, isothermal=False, more=lambda strength: {}, **options):
    def loss(parameters):
        a, gamma, until, strength = parameters

        def initial(at):
            x, y, z = 2 * pi * at.x, 2 * pi * at.y, 2 * pi * at.z
            A = 0.05 * sin(y) * sin(z), 0.06 * sin(x) * sin(2 * z), 0.2 * a * sin(2 * x) * sin(y)
            B = (
                0,
                a * cos(x + 0.2) * (len(cells) == 1),
                (0.3 + 0.2 * sin(x + y + 0.1)) * (len(cells) < 3),
            )
            return fs.Gas(
                rho=1 + a * sin(x + y + 0.3) * cos(z + 1),
                p=None if isothermal else 1 + 0.2 * cos(x - y + z + 0.7),
                v=(0.1 + a * sin(x + y + z + 0.1), 0.3 * cos(x + z + 0.4), 0.2 * sin(x - y + 0.2)),
                scalars={"dye": 0.5 + a * cos(x + 0.5)} if isothermal else None,
                **({"A": A, "B": B} if magnetic else {}),
            )

        closure = {"sound_speed": gamma, "scalars": "dye"} if isothermal else {"gamma": gamma}
        physics = (fs.MHD if magnetic else fs.Euler)(**closure)
        model = fs.Model(fs.Grid(cells), physics, **options, **more(strength))
        state = fs.evolve(model, model.state(initial), until=until, max_steps=500, checkpoints=3)
        others = jax.tree.leaves((state.B, state.scalars))
        return (state.p * state.v[0] + state.rho**2).mean() + sum((q**2).mean() for q in others)

    return loss


def differences(loss, point=POINT, step=2e-7):
    return np.array([loss(point + e) - loss(point - e) for e in step * np.eye(len(point))]) / (
        2 * step
    )


def assert_close(got, wanted, tolerance):
    assert np.isfinite(got).all()
    assert abs(np.subtract(got, wanted)).max() <= tolerance * np.abs(wanted).max(), (got, wanted)


class Stirring(fs.Source):
    """It has memory, a mean, a neighbour, a table and a split step."""

    strength: jax.Array
    table: jax.Array

    def start(self, grid):
        return {"phase": 0.0}

    def means(self, gas, at):
        return {"p": gas.p}

    def __call__(self, gas, at):
        push = self.strength * sin(2 * pi * at.x + at.memory["phase"] + at.t) * at.means["p"]
        heating = self.table[(4 * at.x).astype(int)] * jnp.roll(gas.rho, 1, 0) ** self.strength
        return fs.Rates(acceleration=(push, 0, 0), heating=heating, dt=self.strength * gas.rho)

    def split(self, gas, at):
        return fs.Gas(rho=gas.rho, v=gas.v, B=gas.B, p=gas.p * jnp.exp(-self.strength * at.dt))

    def renew(self, at):
        return {"phase": at.memory["phase"] + 9 * at.dt * self.strength * at.means["p"]}


class Unfusable(eqx.Module):
    strength: jax.Array

    def __call__(self, gas, at):
        return fs.Rates(heating=jax.lax.lgamma(self.strength + jnp.sqrt(gas.p / gas.rho)))


class Wind(eqx.Module):
    strength: jax.Array

    def __call__(self, gas, at):
        v = self.strength * (1 + at.t), gas.v[1], 0.1
        B = None if gas.B is None else (gas.B[0], gas.B[1], self.strength * gas.p)
        return fs.Gas(rho=gas.rho**self.strength, p=1.1, v=v, B=B)


HOOKS = {
    "stirring": lambda s: {"sources": Stirring(s, s * jnp.array([1.0, 3, 2, 5]))},
    "unfusable": lambda s: {"sources": Unfusable(s), "boundaries": fs.outflow},
    "wind": lambda s: {"boundaries": {"x": (Wind(s), fs.outflow)}},
    "self-gravity": lambda s: {"sources": fs.SelfGravity(s)},
    "isolated": lambda s: {"sources": fs.SelfGravity(s), "boundaries": fs.diode},
    "diffusion": lambda s: {"sources": [fs.Viscosity(0.01 * s), fs.Conduction(0.02 * s)]},
    "resistivity": lambda s: {"sources": fs.Resistivity(0.01 * s)},
    "cooling": lambda s: {"sources": fs.Cooling([0.1, 0.9, 9], s * jnp.array([1.0, 3, 2]))},
    "gravity": lambda s: {"sources": fs.Gravity((-s, 0, 0)), "boundaries": fs.reflecting},
}
SPREAD = {
    "line": lambda **o: objective(True, (23,), boundaries={"x": (fs.reflecting, fs.diode)}, **o),
    "plane": lambda **o: objective(True, (13, 10), boundaries={"y": fs.outflow}, **o),
    "stirred": lambda **o: objective(False, (23,), more=HOOKS["stirring"], **o),
    "windy": lambda **o: objective(False, (13, 10), more=HOOKS["wind"], **o),
    "heavy": lambda **o: objective(False, (13, 10), more=HOOKS["self-gravity"], **o),
}


def poisoned(shape, like):
    """In place of `memory.empty`, so that nothing can lean on what a block held before."""
    return jnp.full(shape, np.nan, like.dtype)


if __name__ == "__main__":
    memory.empty = poisoned
    for case in sys.argv[1:]:
        name, backend = case.split(":")
        wanted = jax.grad(SPREAD[name](parallel=fs.ShardMap(1)))(POINT)
        loss = SPREAD[name](parallel=eval(backend, vars(fs)))
        assert_close(jax.grad(loss)(POINT), wanted, 1e-11)
        assert_close(jax.jvp(loss, (POINT,), (POINT,))[1], wanted @ POINT, 1e-11)
