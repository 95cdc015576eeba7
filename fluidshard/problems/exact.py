"""The exact solution of the Riemann problem for an ideal gas (Toro 2009, chapter 4)."""

from typing import Any

import numpy as np

from fluidshard.gas import Gas


def exact_riemann(left: Gas, right: Gas, gamma: float, speed: Any) -> Gas:
    """The gas at `speed` = x / t, if `left` and `right` met at x = 0 and leave no vacuum."""

    def sound(gas: Gas) -> Any:
        return np.sqrt(gamma * gas.p / gas.rho)

    def kick(gas: Gas, p: float) -> Any:
        """The velocity that a wave adds, in its own direction, as it takes `gas` to pressure p."""
        if p > gas.p:
            return (p - gas.p) * np.sqrt(2 / gas.rho / ((gamma + 1) * p + (gamma - 1) * gas.p))
        return 2 * sound(gas) / (gamma - 1) * ((p / gas.p) ** ((gamma - 1) / (2 * gamma)) - 1)

    def mismatch(p: float) -> Any:
        return kick(left, p) + kick(right, p) + right.v[0] - left.v[0]

    if mismatch(0) >= 0:
        raise ValueError("these states fly apart and leave a vacuum")
    low, high = 0.0, max(left.p, right.p)
    while mismatch(high) < 0:
        high *= 2
    while low < (p := (low + high) / 2) < high:
        low, high = (p, high) if mismatch(p) < 0 else (low, p)
    contact = right.v[0] + kick(right, p)

    def side(gas: Gas, way: int) -> np.ndarray:
        """rho, v and p on one side of the contact; `way` is the direction of its wave."""
        c, ratio, outward = sound(gas), p / gas.p, way * (speed - gas.v[0])
        if ratio > 1:
            squeeze = ((gamma + 1) * ratio + gamma - 1) / ((gamma - 1) * ratio + gamma + 1)
            behind = outward < kick(gas, p) * squeeze / (squeeze - 1)
            rho, u, pressure = gas.rho * squeeze, contact, p
        else:
            lowest = ratio ** ((gamma - 1) / (2 * gamma))
            drop = np.clip((2 + (gamma - 1) * outward / c) / (gamma + 1), lowest, 1)
            behind, u = drop < 1, gas.v[0] + way * 2 * c * (drop - 1) / (gamma - 1)
            rho = gas.rho * drop ** (2 / (gamma - 1))
            pressure = gas.p * drop ** (2 * gamma / (gamma - 1))
        pairs = zip((rho, u, *gas.v[1:], pressure), (gas.rho, *gas.v, gas.p), strict=True)
        return np.array([np.where(behind, new, old) for new, old in pairs])

    rho, *v, pressure = np.where(speed < contact, side(left, -1), side(right, 1))
    return Gas(rho=rho, v=tuple(v), p=pressure)
