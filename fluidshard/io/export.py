"""Handing stored gas to xarray and yt, which are optional."""

import math
from typing import Any

import numpy as np

from fluidshard.grid import AXES
from fluidshard.io.quantities import Source

_GAS = ("rho", "p", *(vector + axis for vector in "vB" for axis in AXES))


def _arrays(source: Source) -> dict[str, np.ndarray]:
    return {name: source.read(name, (slice(None),) * source.grid.ndim) for name in source.names}


def to_xarray(source: Source) -> Any:
    import xarray

    axes = list(AXES[: source.grid.ndim])
    return xarray.Dataset(
        {name: (axes, values) for name, values in _arrays(source).items()},
        {**dict(zip(axes, source.grid.centers, strict=True)), "time": source.time},
        {"gamma": source.gamma},
    )


def to_yt(source: Source, **units: Any) -> Any:
    import yt

    grid, data = source.grid, {}
    for name, values in _arrays(source).items():
        field, unit, factor = (
            {
                "r": ("density", "code_mass/code_length**3", 1),
                "p": ("pressure", "code_mass/code_length/code_time**2", 1),
                "v": (f"velocity_{name[-1]}", "code_length/code_time", 1),
                # yt's fields are Gaussian, with a pressure of B²/8π.
                "B": (
                    f"magnetic_field_{name[-1]}",
                    "code_mass**(1/2)/code_length**(1/2)/code_time",
                    math.sqrt(4 * math.pi),
                ),
            }[name[0]]
            if name in _GAS
            else (name, "dimensionless", 1)
        )
        data[field] = (values.astype(float).reshape(grid.shape) * factor, unit)
    width = min(grid.spacing)
    bounds = [*zip(grid.lower, grid.upper, strict=True), *[(-width / 2, width / 2)] * 2][:3]
    dataset = yt.load_uniform_grid(
        data,
        grid.shape,
        bbox=np.array(bounds),
        sim_time=source.time,
        periodicity=tuple(source.periodic),
        **units,
    )
    dataset.gamma = source.gamma
    return dataset
