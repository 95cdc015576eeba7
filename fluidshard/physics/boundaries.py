"""Rules for the cells beyond a side of the box."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax

from fluidshard.physics.equations import Field

Change = tuple[str, ...]  # of "abs" and "neg", in order


def _unchanged(field: Field, axis: int, side: int) -> Change:
    return ()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Boundary:
    """`image(d)` is how far inside the side lies the point whose values hold `d` outside it.

    Distances are in half cells: odd for centres, even for faces. `change(field, axis, side)` is
    what befalls a value on the way. A user's `function` then has the last word.
    """

    name: str = field(metadata={"static": True})
    image: Callable[[int], int] | None = field(metadata={"static": True})
    change: Callable[[Field, int, int], Change] = field(
        default=_unchanged, metadata={"static": True}
    )
    function: Any = None

    @property
    def mirror(self) -> bool:
        return self.image is _mirrored

    def __repr__(self) -> str:
        return self.name


def _nearest(distance: int) -> int:
    """The last cell's two faces take turns, so that its field, and so its pressure, is kept."""
    return 1 if distance % 2 else distance % 4


def _mirrored(distance: int) -> int:
    return distance


def _normal_reversed(field: Field, axis: int, side: int) -> Change:
    return ("neg",) * (field.component == axis)


def _as_axial_vector(field: Field, axis: int, side: int) -> Change:
    return ("neg",) * ((field.component == axis) != field.on_faces)


def _outward(field: Field, axis: int, side: int) -> Change:
    return ("abs", "neg")[: 2 - side] if field.component == axis and not field.on_faces else ()


# The box repeats.
periodic = Boundary("periodic", None)

# The last cell goes on unchanged, whichever way the gas moves.
outflow = Boundary("outflow", _nearest)

# The same while the gas leaves. Gas that moves inwards meets its mirror image, as at a wall.
diode = Boundary("diode", _nearest, _outward)

# A conducting wall, which no field crosses.
reflecting = Boundary("reflecting", _mirrored, _normal_reversed)

# A wall that the field crosses at right angles.
threaded_wall = Boundary("threaded_wall", _mirrored, _as_axial_vector)
