"""Flows and comparisons that several test files use."""

import jax
import numpy as np
from numpy import cos, pi, sin

import fluidshard as fs


def physics(magnetic, gamma=5 / 3):
    return (fs.MHD if magnetic else fs.Euler)(gamma)


def swirl(magnetic):
    """Smooth and periodic in the unit box, with no symmetry, and no field through its sides."""

    def initial(at):
        x, y, z = 2 * pi * at.x, 2 * pi * at.y, 2 * pi * at.z
        A = (0.05 * sin(y) * sin(z), 0.06 * sin(x) * sin(2 * z), 0.07 * sin(2 * x) * sin(y))
        B = (0, 0.4 * cos(x) * (not at.y.any()), (0.3 + 0.2 * sin(x + y)) * (not at.z.any()))
        return fs.Gas(
            rho=1 + 0.3 * sin(x + y + 0.3) * cos(z + 1),
            p=1 + 0.2 * cos(x - y + z + 0.7),
            v=(0.1 + 0.4 * sin(x + y + z), 0.3 * cos(x + z), 0.2 * sin(x - y + 0.2)),
            A=A if magnetic else None,
            B=B if magnetic else None,
        )

    return initial


def after(model, initial, **goal):
    return fs.evolve(model, model.state(initial), **goal).gather()


def assert_same(a, b, tolerance=0.0):
    """Two `Gas` agree, relative to each array's largest value; by default bit for bit."""
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        assert x.shape == y.shape
        assert np.isfinite(x).all()
        assert abs(x - y).max() <= tolerance * abs(y).max()
