"""How a grid is cut into blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

COMFORTABLE = 4  # cells across a block that are enough for every built-in method


@dataclass(frozen=True)
class Layout:
    """A Cartesian array of blocks, numbered in C order.

    Every block is stored with room for `capacity` cells, so that one program serves them all.
    """

    cuts: tuple[tuple[int, ...], ...]  # per axis: 0, the first cell of each later block, the total
    periodic: tuple[bool, ...]
    capacity: tuple[int, ...]
    full: tuple[bool, ...] = (False,) * 3  # axes whose capacity has to hold the halo as well

    @classmethod
    def balanced(
        cls, cells: Sequence[int], periodic: Sequence[bool], split: Sequence[int]
    ) -> "Layout":
        """Blocks whose sizes differ by at most one cell per axis."""
        pairs = list(zip(cells, split, strict=True))
        cuts = tuple(tuple(n * i // parts for i in range(parts + 1)) for n, parts in pairs)
        return cls(cuts, tuple(periodic), tuple(math.ceil(n / parts) for n, parts in pairs))

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(cuts[-1] for cuts in self.cuts)

    @property
    def split(self) -> tuple[int, ...]:
        """Blocks along each axis."""
        return tuple(len(cuts) - 1 for cuts in self.cuts)

    @property
    def count(self) -> int:
        return math.prod(self.split)

    def position(self, block: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(block, self.split)))

    def box(self, block: int) -> tuple[range, ...]:
        """The cells of a block along each axis."""
        pairs = zip(self.cuts, self.position(block), strict=True)
        return tuple(range(cuts[i], cuts[i + 1]) for cuts, i in pairs)

    def trim(self, block: int, piece: Any, extra: Sequence[int]) -> Any:
        """A block's own part of its stored array, which has `extra` values past the last cell."""
        return piece[tuple(slice(len(r) + e) for r, e in zip(self.box(block), extra, strict=True))]

    def join(self, pieces: Sequence[Any], extra: Sequence[int], xp: Any) -> Any:
        """One array from every block's piece. A face between two blocks is the upper one's."""
        parts = []
        for block, piece in enumerate(pieces):
            ends = zip(self.box(block), self.cells, extra, strict=True)
            parts.append(self.trim(block, piece, [e * (n - 1 in r) for r, n, e in ends]))
        for axis in (2, 1, 0):
            n = self.split[axis]
            rows = (parts[i : i + n] for i in range(0, len(parts), n))
            parts = [xp.concatenate(row, axis) if n > 1 else row[0] for row in rows]
        return parts[0]


def thinnest(cells: Sequence[int], split: Sequence[int]) -> float:
    """The fewest cells across a block, along the axes that are cut."""
    pairs = zip(cells, split, strict=True)
    return min((n // parts for n, parts in pairs if parts > 1), default=math.inf)


def choose_split(cells: Sequence[int], periodic: Sequence[bool], count: int) -> tuple[int, ...]:
    """The split into `count` blocks that sends the least, among those that are thick enough.

    Ties go to cutting the earlier axes, which leaves long rows for the vector units.
    """

    def traffic(split: tuple[int, ...]) -> int:
        block = [math.ceil(n / parts) for n, parts in zip(cells, split, strict=True)]
        sides = [
            0 if n == 1 else 2 if n > 2 or p else 1 for n, p in zip(split, periodic, strict=True)
        ]
        return sum(k * math.prod(block) // n for k, n in zip(sides, block, strict=True))

    return min(
        _factorisations(count),
        key=lambda s: (-min(thinnest(cells, s), COMFORTABLE), traffic(s), s[::-1]),
    )


def split_for(
    cells: Sequence[int], periodic: Sequence[bool], count: int, given: Sequence[int] | None
) -> tuple[int, ...]:
    """The user's split into `count` blocks, checked, or else the best one."""
    if given is None:
        split = choose_split(cells, periodic, count)
    else:
        split = (*map(int, given), 1, 1, 1)[:3]
        if (
            len(given) > 3
            or min(split) < 1
            or math.prod(split) != count
            or math.prod(given) != count
        ):
            raise ValueError(
                f"split={tuple(given)} must be up to three whole numbers whose product is {count}, "
                "the number of devices or ranks"
            )
    if thinnest(cells, split) < 1:
        raise ValueError(
            f"{tuple(cells)} cells cannot be cut into {split} blocks; use fewer devices or ranks, "
            "another split, or more cells"
        )
    return split


def _factorisations(count: int) -> Iterator[tuple[int, ...]]:
    divisors = [n for n in range(1, count + 1) if count % n == 0]
    for x, y in itertools.product(divisors, repeat=2):
        if count % (x * y) == 0:
            yield x, y, count // (x * y)
