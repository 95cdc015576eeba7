"""Rules for the cells beyond a side of the box."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Boundary:
    """`image(d)` is how far inside the side lies the point whose values hold `d` outside it.

    Distances are in half cells: odd for centres, even for faces. With `mirror`, the normal
    components of vectors change sign.
    """

    name: str
    image: Callable[[int], int] | None
    mirror: bool = False

    def __repr__(self) -> str:
        return self.name


def _nearest(distance: int) -> int:
    return distance % 2


def _mirrored(distance: int) -> int:
    return distance


# The box repeats.
periodic = Boundary("periodic", None)

# The last cell, and the boundary face's own field, go on unchanged, whichever way the gas moves.
outflow = Boundary("outflow", _nearest)

# A conducting wall.
reflecting = Boundary("reflecting", _mirrored, mirror=True)
