"""Recover a blast's strength and place, and the gas's gamma, from its final density."""

import jax
import jax.numpy as jnp
import numpy as np

import fluidshard as fs


def final_density(parameters):
    log_strength, x, y, gamma = parameters

    def blast(at):
        hot = jnp.exp(log_strength - ((at.x - x) ** 2 + (at.y - y) ** 2) / 0.08**2)
        return fs.Gas(rho=1, p=0.1 + hot)

    model = fs.Model(fs.Grid((64, 64)), fs.Euler(gamma), boundaries=fs.outflow)
    return fs.evolve(model, model.state(blast), until=0.2, max_steps=1000).rho


truth = np.array([np.log(5), 0.55, 0.42, 1.4])
observed = final_density(truth)

# Gauss and Newton's method. With few parameters, forward mode gives every cell's derivatives.
guess = np.array([np.log(2), 0.5, 0.5, 5 / 3])
for _ in range(30):
    misfit = (final_density(guess) - observed).ravel()
    print(f"{guess.round(5)} is off by {abs(misfit).mean():.1e}")
    slopes = jax.jacfwd(final_density)(guess).reshape(-1, len(guess))
    change = np.linalg.lstsq(slopes, misfit)[0]
    guess -= change / max(1, np.abs(change / [0.5, 0.05, 0.05, 0.25]).max())
    if abs(change).max() < 1e-7:
        break
print(f"{truth.round(5)} is the truth")
