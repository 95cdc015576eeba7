"""The schemes that the tests and the validation page go through."""

import numpy as np

import fluidshard as fs

SCHEMES = {
    "plm": {},
    "ppm": {"reconstruction": fs.ppm, "integrator": fs.rk3},
    "weno_z": {"reconstruction": fs.weno_z, "integrator": fs.rk3},
    "characteristic ppm": {"reconstruction": fs.Characteristic(fs.ppm), "integrator": fs.rk3},
    "characteristic weno_z": {"reconstruction": fs.Characteristic(fs.weno_z), "integrator": fs.rk3},
}


def solve(problem, **options):
    """The first and the last state."""
    model = problem.model(**options)
    first = model.state(problem.initial)
    return first, fs.evolve(model, first, until=problem.until)


def error(problem, state):
    """The root of the sum of squares of each variable's L1 error."""
    gas, exact = state.gather(), problem.solution(state.time)
    pairs = [(gas.rho, exact.rho), (gas.p, exact.p), *zip(gas.v, exact.v, strict=True)]
    pairs += [] if gas.B is None else zip(gas.B, exact.B, strict=True)
    return float(np.linalg.norm([abs(a - b).mean() for a, b in pairs]))
