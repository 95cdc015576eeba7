"""The primitive variables, which are all that users' functions see."""

from dataclasses import dataclass
from typing import Any

import jax


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Gas:
    """Density `rho`, pressure `p`, velocity `v` and, for MHD, the magnetic field.

    Numbers stand for uniform values. A vector is three components, in a tuple or along the first
    axis of an array. The field is `B + curl A`, in units where the magnetic pressure is B²/2.
    `faces` holds each component of the field on the faces normal to it, as `State.gather` gives
    them.
    """

    rho: Any
    p: Any
    v: Any = (0.0, 0.0, 0.0)
    B: Any = None
    A: Any = None
    faces: Any = None
