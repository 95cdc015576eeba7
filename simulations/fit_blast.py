"""Recover a blast's strength and place, and the gas's gamma, from its final density."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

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
misfit = jax.jit(jax.value_and_grad(lambda p: ((final_density(p) - observed) ** 2).mean()))

guess, bounds = [np.log(2), 0.5, 0.5, 5 / 3], [(-1, 3), (0.3, 0.7), (0.3, 0.7), (1.1, 2)]
fit = minimize(misfit, guess, jac=True, bounds=bounds, tol=1e-12)
print(f"after {fit.nfev} gradients: {fit.x.round(4)}; the truth is {truth.round(4)}")
