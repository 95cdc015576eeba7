"""The rate with each source over that of bare MHD, on one core. It takes under three minutes.

A machine's speed drifts, so each source takes turns with the bare model, and the median counts.
"""

import argparse
import os
import statistics

from common import Report, build


def cases():
    """Each with its target, if it has one."""
    import jax.numpy as jnp
    import numpy as np

    import fluidshard as fs

    def own(gas, at):
        x, y, z = at.x - 0.5, at.y - 0.5, at.z - 0.5
        pull = -0.01 * (x * x + y * y + z * z + 0.01) ** -1.5
        T = gas.p / gas.rho
        cooling = 0.1 * gas.rho**2 * T**0.7 * jnp.exp(-1 / T)
        return fs.Rates(acceleration=(pull * x, pull * y, pull * z), heating=-cooling)

    table = np.geomspace(0.01, 100, 41)
    return {
        "your own gravity and cooling": (own, 0.9),
        "driving": (fs.Turbulence(0.1, 0.5), 0.75),
        "viscosity": (fs.Viscosity(1e-5), 0.75),
        "conduction": (fs.Conduction(1e-5), 0.75),
        "resistivity": (fs.Resistivity(1e-5), 0.75),
        "periodic self-gravity": (fs.SelfGravity(0.1), 0.5),
        "isolated self-gravity": (fs.SelfGravity(0.1, isolated=True), None),
        "uniform gravity": (fs.Gravity((0, 0, -0.1)), None),
        "point mass": (fs.PointMass(0.01, (0.5, 0.5, 0.5), 0.1), None),
        "cooling from a table of 41": (fs.Cooling(table, 0.1 * np.sqrt(table)), None),
    }


def timer(cells, steps, sources=()):
    """A function that gives the seconds of some steps, without those of starting and finishing."""
    from fluidshard.studies.timing import Trial

    trial = Trial(*build("mhd", [cells] * 3, sources=sources))
    return lambda: trial.seconds_for(steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=128, help="along each axis")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", default="", help="the rows that have these letters")
    options, report = parser.parse_args(), Report()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # before JAX counts the cores
    steps = 2 * max(1, min(500, 128**3 // options.cells**3))
    bare = timer(options.cells, steps)
    rate = steps * options.cells**3 / min(bare() for _ in range(3)) / 1e6
    report.row(f"bare MHD, {options.cells}^3", rate, "M cell updates/s")
    for label, (source, least) in cases().items():
        if options.only in label:
            forced = timer(options.cells, steps, source)
            ratios = [bare() / forced() for _ in range(options.turns)]
            report.row(label, statistics.median(ratios), "of the bare rate", least=least)
    report.finish()


if __name__ == "__main__":
    main()
