"""What files record about the model and the software."""

import functools
import platform
import zlib
from importlib.metadata import version
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.tree_util import keystr

import fluidshard
from fluidshard.domain import Setup
from fluidshard.explain import name_of
from fluidshard.grid import AXES
from fluidshard.hooks import named
from fluidshard.physics.equations import Physics


def identity(setup: Setup, physics: Physics) -> dict[str, Any]:
    """What makes a state's fields mean what they do."""
    grid = setup.domain.grid
    return {
        **{name: list(getattr(grid, name)) for name in ("cells", "lower", "upper")},
        "physics": "MHD" if physics.magnetic else "Euler",
        "gamma": float(physics.index),
        "sound_speed": float(physics.sound_speed) if physics.isothermal else None,
        "scalars": list(physics.scalars),
        "boundaries": {AXES[a]: [*map(name_of, setup.boundaries[a])] for a in grid.axes},
        "dtype": setup.scheme.dtype,
    }


def hooked(model: Any) -> dict[str, Any]:
    """The rest of what makes a run the run that it is, but for its initial data.

    A function is known only by its name, and a module also by its numbers.
    """

    def numbers(function: Any) -> dict[str, Any]:
        leaves = ((keystr(path).lstrip("."), x) for path, x in jax.tree.leaves_with_path(function))
        arrays = ((k, np.asarray(x, float)) for k, x in leaves if eqx.is_array_like(x))
        return {
            k: a.tolist() if a.size <= 3 else f"crc {zlib.crc32(a.tobytes()):08x}"
            for k, a in arrays
        }

    sides = (
        (f"{AXES[axis]} {('lower', 'upper')[side]}", rule.function)
        for axis, pair in enumerate(model.boundaries)
        for side, rule in enumerate(pair)
    )
    return {
        "sources": {name: numbers(source) for name, source in named(model.sources).items()},
        "boundary_functions": {name: numbers(f) for name, f in sides if f is not None},
    }


def methods(setup: Setup, cfl: Any) -> dict[str, Any]:
    """What may change when a run is resumed, though it changes the answer a little."""
    names = ("riemann", "reconstruction", "integrator")
    return {name: name_of(getattr(setup.scheme, name)) for name in names} | {"cfl": float(cfl)}


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "llvmlite", "numpy", "h5py")}
    return {"fluidshard": fluidshard.__version__, "python": platform.python_version(), **libraries}
