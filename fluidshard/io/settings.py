"""What files record about the model and the software."""

import functools
import platform
from importlib.metadata import version
from typing import Any

import fluidshard
from fluidshard.domain import Setup
from fluidshard.explain import name_of
from fluidshard.grid import AXES
from fluidshard.physics.equations import Physics


def identity(setup: Setup, physics: Physics) -> dict[str, Any]:
    """What makes a run the run that it is, but for its initial data."""
    grid = setup.domain.grid
    return {
        **{name: list(getattr(grid, name)) for name in ("cells", "lower", "upper")},
        "physics": "MHD" if physics.magnetic else "Euler",
        "gamma": float(physics.gamma),
        "boundaries": {AXES[a]: [*map(name_of, setup.boundaries[a])] for a in grid.axes},
        "dtype": setup.scheme.dtype,
    }


def methods(setup: Setup, cfl: Any) -> dict[str, Any]:
    """What may change when a run is resumed, though it changes the answer a little."""
    names = ("riemann", "reconstruction", "integrator")
    return {name: name_of(getattr(setup.scheme, name)) for name in names} | {"cfl": float(cfl)}


@functools.cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("jax", "llvmlite", "numpy", "h5py")}
    return {"fluidshard": fluidshard.__version__, "python": platform.python_version(), **libraries}
