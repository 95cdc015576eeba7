"""Optically thin cooling from a table, integrated exactly (Townsend 2009)."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from fluidshard.gas import Gas
from fluidshard.physics.arrays import Array, namespace
from fluidshard.physics.equations import positive
from fluidshard.physics.sources import Rates, Source


class Cooling(Source):
    """Thermal energy per volume changes at the rate n heating - n² Λ(T), where n = rho / mass.

    Λ is a power law between the points of the table, and goes on as one above it. Gas does not cool
    below the table's lowest temperature. Cooling never limits the time step.

    Args:
        temperatures: The table's T.
        rates: Its Λ.
        heating: Per particle.
        mass: Per particle.
        temperature_scale: T is this times p / rho. For kelvins, the mean particle mass over k.
    """

    # For each interval of the table: where it starts, as log T and as the integral of dT / Λ;
    # the slope of log(T / Λ); and T / Λ at the start, over that slope.
    log_temperatures: Array
    integrals: Array
    remainders: Array  # that rounding takes from the integrals, which matters if Λ is steep
    slopes: Array
    scales: Array
    heating: Array
    mass: Array
    temperature_scale: Array
    even: bool = eqx.field(static=True)  # in log T, so that an interval is found with no search

    def __init__(
        self,
        temperatures: Any,
        rates: Any,
        *,
        heating: Any = None,
        mass: Any = 1.0,
        temperature_scale: Any = 1.0,
    ) -> None:
        xp = namespace(temperatures, rates)
        T, rate = xp.asarray(temperatures, float), xp.asarray(rates, float)
        if T.ndim != 1 or T.shape != rate.shape or not 2 <= len(T) <= 5000:
            raise ValueError(
                "temperatures and rates must be two lists of one length, from 2 to 5000; they have "
                f"shapes {T.shape} and {rate.shape}"
            )
        T, rate = xp.sort(T), rate[xp.argsort(T)]
        if xp is np and not (np.isfinite(T + rate).all() and min(T[0], *rate, *np.diff(T)) > 0):
            raise ValueError(
                "the temperatures must all differ, and they and the rates must be positive and "
                "finite; give the values themselves, not their logarithms"
            )
        widths = xp.diff(xp.log(T))
        slopes = xp.diff(xp.log(T / rate)) / widths
        self.slopes = xp.where(abs(slopes) < 1e-30, 1e-30, slopes)
        self.log_temperatures, self.scales = xp.log(T[:-1]), (T / rate)[:-1] / self.slopes
        self.even = xp is np and len(T) > 2 and bool(np.ptp(widths) < 1e-10 * widths[0])
        crossings = self.scales * xp.expm1(self.slopes * widths)
        self.integrals = xp.append(0.0, xp.cumsum(crossings)[:-1])
        self.remainders = xp.append(0.0, xp.cumsum(crossings[:-1] - xp.diff(self.integrals)))
        self.heating = None if heating is None else positive(heating, "heating", zero=True)
        self.mass = positive(mass, "mass")
        self.temperature_scale = positive(temperature_scale, "temperature_scale")

    def __call__(self, gas: Gas, at: Any) -> Rates:
        if at.physics.isothermal:
            raise ValueError("an isothermal gas cannot cool")
        # Heating and cooling take turns, so a step may only heat by a little.
        return Rates(dt=None if self.heating is None else 0.1 * gas.p / self._heating(gas, at))

    def split(self, gas: Gas, at: Any) -> Gas:
        heat = 0 if self.heating is None else 0.5 * at.dt * self._heating(gas, at)
        p = gas.p + heat
        log_T = jnp.log(p / gas.rho * self.temperature_scale)
        k = (_even_interval if self.even else _interval)(self.log_temperatures, log_T)
        above = log_T - self.log_temperatures[k]
        within = self.scales[k] * jnp.expm1(self.slopes[k] * above)
        speed = (at.physics.gamma - 1) * self.temperature_scale / self.mass / self.mass
        within = within - speed * at.dt * gas.rho
        new = jnp.minimum(_interval(self.integrals, within, self.integrals[k]), k)
        passed = self.integrals[k] - self.integrals[new]
        within = jnp.maximum(within + (passed + (self.remainders[k] - self.remainders[new])), 0)
        # Where Λ is steep, `within` saturates, and round-off could take this to -1.
        share = jnp.maximum(within / self.scales[new], 1e-16 - 1)
        fall = (self.log_temperatures[new] - log_T) + jnp.log1p(share) / self.slopes[new]
        return replace(gas, p=p * jnp.exp(jnp.minimum(fall, 0)) + heat)

    def _heating(self, gas: Gas, at: Any) -> Array:
        """Of the pressure."""
        return (at.physics.gamma - 1) * (self.heating / self.mass) * gas.rho


def _even_interval(starts: Array, value: Array) -> Array:
    """`_interval` for equal distances."""
    place = (value - starts[0]) * ((len(starts) - 1) / (starts[-1] - starts[0]))
    return jnp.where(place > 0, jnp.minimum(place, len(starts) - 1), 0).astype(int)


def _interval(starts: Array, value: Array, origin: Array = 0.0) -> Array:
    """The last of the increasing `starts` that is at most `value` past `origin`, or the first."""
    index = jnp.zeros(value.shape, int)
    for bit in reversed(range((len(starts) - 1).bit_length())):
        trial = jnp.minimum(index + (1 << bit), len(starts) - 1)
        index = jnp.where(starts[trial] - origin <= value, trial, index)
    return index
