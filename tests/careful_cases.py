"""Runs `CASE:BACKEND` arguments, and compares steps with care with those of one device."""

import sys

import numpy as np
from helpers import assert_same
from parallel_cases import Alone
from schemes import SCHEMES

import fluidshard as fs

SIDES = {"x": (fs.threaded_wall, fs.diode), "y": (fs.outflow, fs.threaded_wall)}
CASES = {  # physics, cells, options
    "line": (fs.Euler(scalars="dye"), (41,), {"boundaries": {"x": (fs.reflecting, fs.diode)}}),
    "plane": (fs.MHD(scalars="dye"), (17, 14), {"boundaries": SIDES}),
    "torus": (fs.Euler(), (17, 14), SCHEMES["ppm"]),
    "box": (fs.MHD(), (9, 8, 7), {}),
    "ring": (fs.MHD(sound_speed=0.1), (43,), {**SCHEMES["weno_z"], "cfl": 0.9}),
}


def wild(physics):
    def initial(at):
        return fs.Gas(
            rho=10 ** (2 * at.noise(1)),
            p=None if physics.isothermal else 10 ** (at.noise(2) - 2),
            v=tuple(10 * at.noise(seed) for seed in (3, 4, 5)),
            B=(2, 3, 1) if physics.magnetic else None,
            scalars={name: 1.0 * (at.noise(6) > 0) for name in physics.scalars} or None,
        )

    return initial


def start(case, **changes):
    physics, cells, options = CASES[case]
    model = fs.Model(fs.Grid(cells), physics, **{"parallel": ALONE, **options, **changes})
    return model, model.state(wild(physics))


def compare(state, wanted, tolerance=0.0):
    assert wanted.repairs.first_order_cells > 0
    assert_same(state.gather(), wanted.gather(), tolerance)
    np.testing.assert_allclose(state.time, wanted.time, tolerance)
    # The amounts are sums, whose last bits depend on their order.
    np.testing.assert_allclose(state.repairs, wanted.repairs, 1e-9 + 1e3 * tolerance, 1e-12)


ALONE, STEPS = Alone(), 12

if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, flush=True)
        case, backend = argument.split(":")
        model, first = start(case, parallel=eval(backend, vars(fs)))
        state = fs.evolve(model, fs.evolve(model, first, steps=5), steps=STEPS - 5)
        compare(state, fs.evolve(*start(case), steps=STEPS), 0 if model.explain().fused else 1e-9)
