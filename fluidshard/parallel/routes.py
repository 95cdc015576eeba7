"""The way through a distributed FFT that takes the fewest transposes.

An axis is transformed while it is whole, and as late as can be, so that the least of its zero
padding is sent. The first one to be transformed is real, and keeps half of its wavenumbers.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from fluidshard.parallel.layout import Layout
from fluidshard.parallel.transposes import Spread, Transpose

_SLACK = 2  # how many times its share a block may hold, before another transpose is the better


@dataclass(frozen=True)
class Route:
    """Legs, each of which transforms some axes and may then transpose; and the axes left over."""

    layout: Layout
    lengths: tuple[int, ...]  # of the transforms; more than the cells where zeros pad them
    spreads: tuple[Spread, ...]  # after the legs
    left: tuple[int, ...]
    legs: tuple[tuple[tuple[int, ...], Transpose | None], ...] = ()
    halved: int | None = None
    numbers: tuple[int, ...] = ()  # real ones that each transpose sends from a block to another
    crowding: float = 1  # the most that a block holds, over its share

    @property
    def transposes(self) -> list[Transpose]:
        return [transpose for _, transpose in self.legs if transpose]

    def transformed(self, axes: tuple[int, ...]) -> "Route":
        halved = axes[-1] if axes and self.halved is None else self.halved
        spreads = list(self.spreads)
        for axis in axes:
            n = self.lengths[axis]
            spreads[axis] = Spread.whole(n // 2 + 1 if axis == halved else n)
        left = tuple(axis for axis in self.left if axis not in axes)
        legs = (*self.legs, (axes, None))
        return replace(self, spreads=tuple(spreads), left=left, legs=legs, halved=halved)

    def transposed(self, gather: tuple[int, ...], targets: dict[int, int]) -> "Route":
        """With the axes `gather` whole, and each of their owners cutting its target instead."""
        whole = (a for a in self.left if a in targets.values() and not self.spreads[a].owners)
        route = self.transformed(tuple(whole))
        transpose = Transpose(
            self.layout,
            route.spreads,
            tuple(route.spreads[a].owners if a in gather else () for a in range(3)),
            tuple(tuple(o for o in sorted(targets) if targets[o] == a) for a in range(3)),
        )
        members, *rooms = transpose.message_shape
        share = math.prod(spread.length for spread in route.spreads) / self.layout.count
        return replace(
            route,
            spreads=transpose.after,
            legs=(*self.legs, (route.legs[-1][0], transpose)),
            numbers=(*self.numbers, math.prod(rooms) * (1 if route.halved is None else 2)),
            crowding=max(self.crowding, members * math.prod(rooms) / share),
        )

    @property
    def sent(self) -> int:
        """The real numbers that leave each block."""
        pairs = zip(self.transposes, self.numbers, strict=True)
        return sum((transpose.message_shape[0] - 1) * n for transpose, n in pairs)


@functools.lru_cache(maxsize=64)
def best_route(layout: Layout, lengths: tuple[int, ...]) -> Route:
    active = tuple(axis for axis, n in enumerate(layout.cells) if n > 1)
    bearable = _SLACK * layout.count * math.prod(layout.capacity) / math.prod(layout.cells)
    # Ties go to halving the last axis, whose values lie side by side.
    return min(
        _routes(Route(layout, lengths, Spread.of(layout), active)),
        key=lambda r: (max(r.crowding, bearable), len(r.numbers), r.sent, -(r.halved or 0)),
    )


def _routes(route: Route) -> Iterator[Route]:
    cut = [axis for axis in route.left if route.spreads[axis].owners]
    if not cut:
        yield route
    for count in range(1, len(cut) + 1):
        for gather in itertools.combinations(cut, count):
            owners = [owner for axis in gather for owner in route.spreads[axis].owners]
            others = [axis for axis in range(3) if axis not in gather]
            for targets in itertools.product(others, repeat=len(owners)):
                yield from _routes(
                    route.transposed(gather, dict(zip(owners, targets, strict=True)))
                )
