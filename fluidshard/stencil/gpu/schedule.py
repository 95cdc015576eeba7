"""Which values go through memory, which kernel computes them, and in what order of cells.

Axes are in storage order here: planes (0), rows (1), and cells along a row (2). A thread has one
cell. It stores only what is costly and is read by a neighbour, such as a Riemann solver's fluxes.
Anything cheaper it computes again, at each offset where it is needed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fluidshard.stencil.arithmetic import weight
from fluidshard.stencil.gates import find_gates
from fluidshard.stencil.graph import HERE, Ref, Stencil, moved
from fluidshard.stencil.passes import Box, hull, needs, split_into_passes

_COSTLY = 120  # additions in a pass; storing a value and loading it again is worth about as many
_THREADS = 128  # in a group
_SEGMENT = 128  # bytes of a row that a group reads at once, at least
_BAND = 16384  # cells of a plane that are swept together, so that neighbours meet in the L2 cache
_SLAB, _SLABS = 2**20, 4  # the fewest cells in a slab, and the most slabs


@dataclass(frozen=True)
class Part:
    """Values that a thread computes if its cell is in `box`."""

    roots: list[int]
    box: Box
    reads: set[Ref]  # fields, and values that an earlier kernel stored
    work: int


class Schedule:
    """Kernels that run one after another on each slab of planes, in a window of `span` cells.

    The slabs share one scratch space, which is why there are several.
    """

    def __init__(self, stencil: Stencil, span: tuple[int, ...]) -> None:
        self.stencil, self.span = stencil, span
        nodes, boxes, passes = stencil.nodes, needs(stencil), split_into_passes(stencil)
        shifted = {n for node in nodes for n, at in node.operands if at != HERE}
        read = {n for sweep in passes for n, _ in sweep.reads}
        self.gates = {
            n: g for gates in find_gates(stencil, passes).values() for g in gates for n in g.selects
        }
        self.level: dict[int, int] = {}  # of the kernel that stores each value
        levels: dict[int, list[Part]] = defaultdict(list)
        for sweep in passes:
            roots = _worth_storing(stencil, sweep.body, read)
            if shifted.intersection(sweep.body) and roots:
                part = self._part(roots, hull(boxes[n] for n in roots))
                level = max((self.level.get(n, -1) for n, _ in part.reads), default=-1) + 1
                self.level |= dict.fromkeys(roots, level)
                levels[level].append(part)
        results = [*stencil.outputs, *stencil.maxima, *stencil.sums]
        last = self._part(results, hull([Box(), *(Box(high=e) for e in stencil.extras)]))
        self.kernels = [*(levels[level] for level in sorted(levels)), [last]]
        self.parts = [part for parts in self.kernels for part in parts]

        slabs = min(_SLABS, math.prod(span) // _SLAB, span[0] // 16) if self.level else 1
        self.slab = (math.ceil(span[0] / max(1, slabs)), *span[1:])
        self.slabs = math.ceil(span[0] / self.slab[0])
        self.group = _group(span, _SEGMENT // stencil.dtype.itemsize)
        bands = math.ceil(span[1] / max(16, _BAND // span[2]))
        self.bands = bands if span[0] > 1 else 1

    def touched(self) -> Box:
        """The cells around the window that are read or stored."""
        reads = (part.box.shifted(at) for part in self.parts for _, at in part.reads)
        return hull([Box(), *reads, *(part.box for part in self.parts)])

    def traffic(self) -> int:
        """Bytes to and from memory, if the L2 cache holds a few planes of a band and no more."""

        def cells(box: Box) -> int:
            more = np.subtract(box.high, box.low) * (self.slabs, self.bands, 1)
            return math.prod((self.span + more).tolist())

        total = 0
        for parts in self.kernels:
            streams = defaultdict(list)
            for part in parts:
                for n, at in part.reads:
                    streams[n].append(part.box.shifted(at))
                for n in (n for n in part.roots if n in self.level or n in self.stencil.outputs):
                    streams[n].append(Box())
            total += sum(self.item(n) * cells(hull(boxes)) for n, boxes in streams.items())
        return total

    def stored_as(self, n: int) -> np.dtype:
        dtype = self.stencil.nodes[n].dtype
        return np.dtype(np.int8) if dtype.kind == "b" else dtype

    def item(self, n: int) -> int:
        return self.stored_as(n).itemsize

    def _part(self, roots: list[int], box: Box) -> Part:
        nodes, reads, seen = self.stencil.nodes, set(), set()
        pending = [Ref(n) for n in roots]
        while pending:
            ref = pending.pop()
            if nodes[ref.node].op == "field" or ref.node in self.level:
                reads.add(ref)
            elif ref not in seen and nodes[ref.node].from_field:
                seen.add(ref)
                pending += [Ref(n, moved(ref.at, by)) for n, by in nodes[ref.node].operands]
        return Part(roots, box, reads, sum(weight(nodes[n].op) for n, _ in seen))


def _worth_storing(stencil: Stencil, body: list[int], read: set[int]) -> list[int]:
    """The values that others read of a costly pass, but for those that follow cheaply from them."""
    nodes, roots, cone = stencil.nodes, list[int](), dict[int, set[int]]()

    def work(members: Iterable[int]) -> int:
        return sum(weight(nodes[n].op) for n in members)

    for n in body if work(body) > _COSTLY else ():
        cone[n] = {n}.union(*(cone.get(m, ()) for m, _ in nodes[n].operands))
        if n in read and work(cone[n]) > _COSTLY / 4:
            roots.append(n)
            cone[n] = set()
    return roots


def _group(span: tuple[int, ...], width: int) -> tuple[int, ...]:
    """A brick of threads, thick along every axis so that neighbours meet in the L1 cache."""
    brick = [1, 1, min(width, 1 << (span[2] - 1).bit_length())]
    while math.prod(brick) < _THREADS:
        brick[min((d for d in (1, 0) if brick[d] < span[d]), key=brick.__getitem__, default=2)] *= 2
    return tuple(brick)
