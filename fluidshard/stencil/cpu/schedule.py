"""The order in which a tile's rows are computed, and where they are kept meanwhile.

Axes are in storage order here: planes (0), rows (1), and vectors along a row (2). A tile is
swept row by row. Each pass runs some rows ahead of its readers, and keeps its results in a ring
of just the rows that they still need, so temporaries stay in cache.
"""

import math
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fluidshard.stencil.elementary import FUNCTIONS
from fluidshard.stencil.gates import find_gates
from fluidshard.stencil.graph import HERE, Stencil
from fluidshard.stencil.passes import Box, Pass, hull, make_pass, needs, split_into_passes, supports

LINE = 64  # bytes in a cache line
_SMALL_PASS = 160  # operations; up to here, passes that can share a loop do
# In cycles; other operations take about 3.
_LATENCY = {"div": 14, "sqrt": 20, "lookup": 20} | dict.fromkeys(FUNCTIONS, 60)
# In cycles, by the bytes in a vector. Processors with narrow vectors also look less far ahead.
_LONGEST_CHAIN = {64: 170, 32: 110}
Row = tuple[int, int]


class Ring(NamedTuple):
    """`rows` slots of `slot` bytes, from byte `start` of a thread's scratch space."""

    start: int
    rows: int
    slot: int


@dataclass(frozen=True)
class Storage:
    plane: int  # rows from one plane of a tile to the next
    places: dict[int, tuple[Ring, int]]  # each stored node's ring, and its cell 0 within a slot
    size: int


class Stream(NamedTuple):
    """A field's way in from memory, or an output's way out, where the sweep first touches it."""

    block: int  # counting the inputs, then the outputs
    field: int
    lead: Row
    box: Box


class Schedule:
    def __init__(self, stencil: Stencil, lanes: int, row_length: int) -> None:
        self.stencil, self.lanes = stencil, lanes
        boxes = needs(stencil)
        merged = _merge(stencil, _pull_forward(stencil, split_into_passes(stencil), boxes), boxes)
        rare = {n for gates in find_gates(stencil, merged).values() for g in gates for n in g.work}
        most = _LONGEST_CHAIN[64 if lanes * stencil.dtype.itemsize >= 64 else 32]
        self.passes = [part for p in merged for part in _shorten(stencil, p, boxes, rare, most)]
        # The rows of a window in which a pass can matter, if that is not in all of them.
        limits = supports(stencil)
        self.support = {p: hull(limits[n] for n in p.body) for p in self.passes if limits}
        self.gates = find_gates(stencil, self.passes)
        # The operations that every vector takes.
        self.work = {p: len(p.body) - sum(len(g.work) for g in self.gates[p]) for p in self.passes}
        self.owner = {n: sweep for sweep in self.passes for n in sweep.body}
        self.lead = _leads(self.passes)
        # Every pass starts its vectors at the same phase, so that they are aligned in the rings.
        self.phase = min(range(0, -lanes, -1), key=lambda phase: self._work(phase, row_length))
        # The sweep's extent beyond the tile, along planes and rows.
        self.sweep = hull(p.box.shifted((-x, -y, 0)) for p, (x, y) in self.lead.items())
        # A bound on how many cells any access, needed or not, strays from the tile.
        needed = hull([Box(), *boxes])
        self.overrun = 2 * int(np.subtract(needed.high, needed.low).max()) + lanes

    def start(self, sweep: Pass, phase: int | None = None) -> int:
        """The cell at which a pass begins each row."""
        phase = self.phase if phase is None else phase
        return sweep.box.low[2] - (sweep.box.low[2] - phase) % self.lanes

    def vectors(self, sweep: Pass, width: int, phase: int | None = None) -> int:
        return math.ceil((width + sweep.box.high[2] - self.start(sweep, phase)) / self.lanes)

    def cost(self, tile: tuple[int, ...]) -> int:
        """Vector operations for one tile, with an allowance for starting each row."""
        return sum(
            math.prod(tile[d] + p.box.high[d] - p.box.low[d] for d in range(2))
            * (self.work[p] * self.vectors(p, tile[2]) + 60)
            for p in self.passes
        )

    def touched(self) -> Box:
        """A bound on the cells of a block that are read, whether or not they are needed."""
        nodes = self.stencil.nodes
        reads = [(p, at) for p in self.passes for n, at in p.reads if nodes[n].op == "field"]

        def swept(sweep: Pass) -> Box:
            corners = zip(self.support.get(sweep, sweep.box), sweep.box, strict=True)
            return Box(*((*rows[:2], cells[2]) for rows, cells in corners))

        return hull([Box(), *(swept(p).shifted(at) for p, at in reads)])

    def prefetches(self) -> dict[Pass, list[Stream]]:
        """Which streams each pass fetches a row ahead: the more it computes, the more of them.

        Left to the hardware, memory would idle during the long passes and stall the short ones.
        """
        first: dict[tuple[int, int], Stream] = {}
        for p, (x, y) in self.lead.items():
            touched: list[tuple[Any, ...]] = [
                (self.stencil.blocks + block, field, HERE)
                for n, (block, field) in zip(
                    self.stencil.outputs, self.stencil.targets, strict=True
                )
                if n in p.body
            ]
            nodes = ((self.stencil.nodes[n], at) for n, at in p.reads)
            touched += [(*node.payload, at) for node, at in nodes if node.op == "field"]
            for block, field, at in touched:
                stream = Stream(block, field, (x + at[0], y + at[1]), p.box.shifted(at))
                if (block, field) not in first or stream.lead > first[block, field].lead:
                    first[block, field] = stream
        work = np.cumsum(list(self.work.values()))
        shares: dict[Pass, list[Stream]] = defaultdict(list)
        for i, stream in enumerate(first.values()):
            shares[self.passes[np.searchsorted(work, (i + 0.5) / len(first) * work[-1])]].append(
                stream
            )
        return shares

    def storage(self, tile: tuple[int, ...]) -> Storage:
        plane = tile[1] + self.sweep.high[1] - self.sweep.low[1]
        depth: dict[int, int] = defaultdict(int)
        for reader in self.passes:
            for n, at in reader.reads:
                if n in self.owner:
                    x, y = np.subtract(self.lead[self.owner[n]], self.lead[reader]) - at[:2]
                    depth[n] = max(depth[n], int(x * plane + y) + 1)
        # Lanes that no one needs may read a little outside a row, so both ends have a margin.
        margin = 8 * LINE * math.ceil(self.overrun / LINE)
        size, places = margin, dict[int, tuple[Ring, int]]()
        for sweep in self.passes:
            for rows in sorted({depth[n] for n in sweep.body if n in depth}):
                offsets, slot = {}, 0
                for n in (n for n in sweep.body if depth.get(n) == rows):
                    item = self.stored_as(n).itemsize
                    offsets[n] = slot - self.start(sweep) * item
                    # An odd number of lines keeps rows off each other's cache sets.
                    lines = math.ceil(self.vectors(sweep, tile[2]) * self.lanes * item / LINE)
                    slot += LINE * (lines | 1)
                places |= {n: (Ring(size, rows, slot), offset) for n, offset in offsets.items()}
                size += rows * slot
        return Storage(plane, places, size + margin)

    def stored_as(self, n: int) -> np.dtype:
        dtype = self.stencil.nodes[n].dtype
        return self.stencil.dtype if dtype.kind == "b" else dtype

    def _work(self, phase: int, width: int) -> int:
        return sum(self.work[p] * self.vectors(p, width, phase) for p in self.passes)


def _leads(passes: list[Pass]) -> dict[Pass, Row]:
    """How far ahead of the sweep each pass runs: as little as its readers allow."""
    owner = {n: sweep for sweep in passes for n in sweep.body}
    lead: dict[Pass, Row] = {}
    for reader in reversed(passes):
        x, y = lead.setdefault(reader, (0, 0))
        for n, at in reader.reads:
            if n in owner:
                wanted = (x + at[0], y + at[1])
                lead[owner[n]] = max(lead.get(owner[n], wanted), wanted)
    return lead


def _pull_forward(stencil: Stencil, passes: list[Pass], boxes: list[Box]) -> list[Pass]:
    """Finish a value in the pass that holds its operands, where that spares its reader a load."""
    nodes, bodies = stencil.nodes, [set(sweep.body) for sweep in passes]
    owner = {n: i for i, body in enumerate(bodies) for n in body}
    readers = defaultdict(list)
    for n in owner:
        for ref in nodes[n].operands:
            readers[ref.node].append(n)
    results = {*stencil.outputs, *stencil.maxima, *stencil.sums}
    for n in sorted(owner.keys() - results):
        operands = [ref for ref in nodes[n].operands if nodes[ref.node].from_field]
        for m, at in operands:
            if (i := owner.get(m, owner[n])) == owner[n] or at != HERE:
                continue
            at_hand = all(
                r in passes[i].reads or (r.node in bodies[i] and r.at == HERE) for r in operands
            )
            last = all(other == n or owner[other] == i for other in readers[m])
            if at_hand and last and hull([passes[i].box, boxes[n]]) == passes[i].box:
                bodies[owner[n]].remove(n)
                bodies[i].add(n)
                owner[n] = i
                break
    return [make_pass(stencil, body, boxes) for body in bodies if body]


def _merge(stencil: Stencil, passes: list[Pass], boxes: list[Box]) -> list[Pass]:
    """Join small passes that run over the same rows at the same time, to start fewer loops."""
    lead = _leads(passes)
    merged: list[tuple[Pass, Row]] = []
    for sweep in passes:
        wanted = {ref.node for ref in sweep.reads}
        for i, (other, other_lead) in reversed(list(enumerate(merged))):
            if wanted.intersection(other.body):
                merged.append((sweep, lead[sweep]))
                break
            body = other.body + sweep.body
            if (other.box, other_lead) == (sweep.box, lead[sweep]) and len(body) <= _SMALL_PASS:
                merged[i] = (make_pass(stencil, body, boxes), other_lead)
                break
        else:
            merged.append((sweep, lead[sweep]))
    return [sweep for sweep, _ in merged]


def _shorten(
    stencil: Stencil, sweep: Pass, boxes: list[Box], rare: Container[int], most: int
) -> list[Pass]:
    """Cut a long chain of dependent operations into passes, and interleave a short pass's chains.

    A processor overlaps only what is close together. One turn of HLLD's loop is too long to
    overlap with the next, and leaves the arithmetic units waiting for its divisions.
    """
    nodes, remaining = stencil.nodes, dict.fromkeys(sweep.body, 0)
    for n in reversed(sweep.body):
        remaining[n] += 0 if n in rare else _LATENCY.get(nodes[n].op, 3)
        for m, _ in nodes[n].operands:
            if m in remaining:
                remaining[m] = max(remaining[m], remaining[n])
    longest = max(remaining.values())
    parts = math.ceil(longest / most)
    if parts == 1:
        return [Pass(sorted(sweep.body, key=lambda n: -remaining[n]), sweep.reads, sweep.box)]
    groups: dict[int, list[int]] = defaultdict(list)
    for n, cycles in remaining.items():
        groups[(longest - cycles) * parts // longest].append(n)
    return [make_pass(stencil, groups[part], boxes) for part in sorted(groups)]
