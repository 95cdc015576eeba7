"""Train a small network, as a source term, to cool a flow as a law that it is never shown does."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

import fluidshard as fs


def law(temperature):
    return 2 * temperature**1.5 / (1 + temperature**2)


class Cooling(eqx.Module):
    curve: eqx.nn.MLP

    def __call__(self, gas, at):
        return fs.Rates(heating=-(gas.rho**2) * jax.vmap(self.curve)(gas.p / gas.rho))


def waves(at):
    return fs.Gas(
        rho=1 + 0.6 * jnp.sin(2 * jnp.pi * at.x), p=1.5, v=(0.3 * jnp.cos(2 * jnp.pi * at.x), 0, 0)
    )


def final_pressure(curve):
    model = fs.Model(fs.Grid(128), fs.Euler(), sources=Cooling(curve))
    return fs.evolve(model, model.state(waves), until=0.15, max_steps=1000).p


network = eqx.nn.MLP("scalar", "scalar", 8, 1, jnp.tanh, key=jax.random.key(0))
arrays, rest = eqx.partition(network, eqx.is_array)
weights, unravel = ravel_pytree(arrays)
observed = final_pressure(law)


@jax.jit
@jax.value_and_grad
def loss(weights):
    return ((final_pressure(eqx.combine(unravel(weights), rest)) - observed) ** 2).mean()


mean, square, turns = 0, 0, 1000
for turn in range(1, turns + 1):  # Adam
    value, slope = loss(weights)
    mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
    weights -= 0.03 * min(turn / 20, 1 - turn / turns) * mean / (jnp.sqrt(square) + 1e-12)
    if turn in (1, 10, 100, turns):
        print(f"turn {turn}: the loss is {value:.1e}")

temperatures = np.linspace(1, 2, 50)  # where most of the gas is
learnt = jax.vmap(eqx.combine(unravel(weights), rest))(temperatures)
error = float(abs(learnt / law(temperatures) - 1).max())
print(f"the curve is within {error:.1%} of the law")
