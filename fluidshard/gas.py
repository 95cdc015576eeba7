"""The primitive variables, which are all that users' functions see."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Gas:
    """Density `rho`, pressure `p`, velocity `v` and, for MHD, the magnetic field.

    Numbers stand for uniform values. A vector is three components, in a tuple or along the first
    axis of an array. The field is `B + curl A`, in units where the magnetic pressure is B²/2.
    `faces` holds each component of the field on the faces normal to it, as `State.gather` gives
    them. `scalars` maps the names of passive scalars to their mass fractions. An isothermal gas
    needs no `p`.
    """

    rho: Any
    p: Any = None
    v: Any = (0.0, 0.0, 0.0)
    B: Any = None
    A: Any = None
    faces: Any = None
    scalars: Any = None


def components(vector: Any, name: str) -> Sequence[Any]:
    if vector is None or (isinstance(vector, int | float) and vector == 0):
        return (0.0, 0.0, 0.0)
    if not (isinstance(vector, tuple | list) or np.ndim(vector)) or len(vector) != 3:
        raise ValueError(
            f"{name} must have three components, (x, y, z), on a grid of any dimension"
        )
    return list(vector)


def require_complete(gas: Gas, isothermal: bool, scalars: Sequence[str]) -> None:
    if gas.p is None and not isothermal:
        raise ValueError("the gas needs a pressure p, unless the physics has a sound_speed")
    if not isinstance(gas.scalars or {}, Mapping) or set(gas.scalars or {}) != set(scalars):
        raise ValueError(
            f"the physics has the scalars {list(scalars)}, so the gas needs a dict scalars= with "
            f"just those names; it has {list(gas.scalars or {})}"
        )
