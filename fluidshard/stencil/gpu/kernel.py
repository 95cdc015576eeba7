"""The code of one thread of a stencil's kernels."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluidshard.stencil.arithmetic import DOUBLE, Arithmetic
from fluidshard.stencil.builder import INDEX, INT, Builder
from fluidshard.stencil.gates import Gate
from fluidshard.stencil.gpu.launch import Buffer, Launch
from fluidshard.stencil.gpu.schedule import Part, Schedule
from fluidshard.stencil.graph import HERE, Offset, Ref, moved
from fluidshard.stencil.passes import Box, hull

_SHARES = 32  # groups take turns at so many sets of running totals, so that few collide


class Kernels:
    """The launches of a stencil, for blocks of `shape` whose cell 0 is at `origin`.

    Their buffers are the slab's number, the window, the scalars, the blocks, the profiles, the
    running totals of the reductions, the output blocks, and the scratch space.
    """

    def __init__(
        self,
        schedule: Schedule,
        shape: tuple[int, ...],
        origin: tuple[int, ...],
        profile_margin: int,
    ) -> None:
        self.schedule, self.stencil = schedule, schedule.stencil
        self.origin, self.profile_margin = origin, profile_margin
        self.field_size = math.prod(shape)
        self.strides = [math.prod(shape[d + 1 :]) for d in range(3)]
        self.shares = _SHARES * math.prod(schedule.group)
        # The scratch space is laid out like some planes of a block, so one index serves both.
        around = schedule.touched()
        planes, self.first_plane = schedule.slab[0] + around.high[0] - around.low[0], around.low[0]
        self.places, self.scratch_bytes = dict[int, int](), 0
        for n in schedule.level:
            self.places[n] = self.scratch_bytes
            self.scratch_bytes += 128 * math.ceil(planes * self.strides[0] * schedule.item(n) / 128)
        self.launches = [self._launch(*pair) for pair in enumerate(schedule.kernels)]

    def _launch(self, level: int, parts: list[Part]) -> Launch:
        schedule = self.schedule
        low, high = hull(part.box for part in parts)
        if not self.stencil.ghosts:  # then threads begin where a row does, on a boundary
            low = (*low[:2], -self.origin[2])
        counts = np.ceil((np.add(schedule.slab, high) - low) / schedule.group).astype(int).tolist()
        band = math.ceil(counts[1] / schedule.bands)
        order = [math.ceil(counts[1] / band), counts[0], band, counts[2]]

        def emit(b: Builder, buffers: list[Buffer], group: Any, thread: Any) -> None:
            bands, x, y, z = digits(b, group, order)
            corner, within = (x, b.total((bands, band), y), z), digits(b, thread, schedule.group)
            cell = [b.total((corner[d], schedule.group[d]), within[d], low[d]) for d in range(3)]
            turn = b.zext(b.urem(group, INT(_SHARES)), INDEX)
            share = b.total((turn, math.prod(schedule.group)), b.zext(thread, INDEX))
            _Thread(self, level, b, buffers, cell).emit(parts, share)

        return Launch(f"stencil_{level}", emit, math.prod(order), math.prod(schedule.group))


def digits(b: Builder, number: Any, radices: Sequence[int]) -> list[Any]:
    """The indices of an entry in an array of shape `radices`, as 64-bit integers."""
    found = []
    for radix in reversed(radices[1:]):
        found.append(b.urem(number, number.type(radix)))
        number = b.udiv(number, number.type(radix))
    return [b.zext(digit, INDEX) for digit in (number, *reversed(found))]


class _Thread:
    """Emits the work in one cell, which is counted from the corner of its slab."""

    def __init__(
        self, kernels: Kernels, level: int, b: Builder, buffers: list[Buffer], cell: list[Any]
    ) -> None:
        self.kernels, self.level, self.b, self.within = kernels, level, b, cell
        self.schedule, self.stencil, self.math = kernels.schedule, kernels.stencil, Arithmetic(b, 1)
        slab, window, self.scalars, *rest, self.scratch = buffers
        self.blocks, rest = rest[: self.stencil.blocks], rest[self.stencil.blocks :]
        count = len(self.stencil.profiles)
        self.profiles, (self.totals, *self.outputs) = rest[:count], rest[count:]

        def whole(buffer: Buffer, i: int) -> Any:
            return b.sext(buffer.load(INT, 4, 4 * i), INDEX)

        depth = self.schedule.slab[0]
        skipped = b.total((whole(slab, 0), depth))
        left = b.sub(whole(window, 3), skipped)
        self.last = b.less(left, depth + 1)
        self.size = [b.select(self.last, left, INDEX(depth)), whole(window, 4), whole(window, 5)]
        self.cell = [b.total(whole(window, d), cell[d], 0 if d else skipped) for d in range(3)]
        in_plane = b.total(
            *((b.total(self.cell[d], kernels.origin[d]), kernels.strides[d]) for d in (1, 2))
        )
        self.in_block, self.in_scratch = (
            b.total((plane, kernels.strides[0]), in_plane)
            for plane in (
                b.total(self.cell[0], kernels.origin[0]),
                b.total(cell[0], -kernels.first_plane),
            )
        )
        self.values: dict[Ref, Any] = {}

    def emit(self, parts: list[Part], share: Any) -> None:
        b = self.b
        for part in parts:
            # Parts share no values, so that each has all the registers to itself.
            self.values = {}
            with b.if_then(b.and_(b.less(0, self.size[0]), self.inside(part.box))):
                if part is self.schedule.parts[-1]:
                    self.emit_results(share)
                    continue
                for n in part.roots:
                    stored = self.schedule.stored_as(n)
                    value = self.math.convert(
                        self.value(Ref(n)), self.stencil.nodes[n].dtype, stored
                    )
                    self.scratch.store(value, *self.scratch_place(n, HERE))

    def inside(self, box: Box) -> Any:
        b = self.b
        tests = [b.less(box.low[d] - 1, self.within[d]) for d in range(3)]
        tests += [b.less(self.within[d], b.total(self.size[d], box.high[d])) for d in range(3)]
        return functools.reduce(b.and_, tests)

    def emit_results(self, share: Any) -> None:
        """Store outputs and reduce in the cells that the slab owns, and in no others."""
        b, stencil = self.b, self.stencil
        outputs = zip(stencil.outputs, stencil.targets, stencil.extras, strict=True)
        stores = [(self.value(Ref(n)), *rest) for n, *rest in outputs]
        terms = [b.extract_element(self.value(Ref(n)), INT(0)) for n, *_ in stencil.reductions]
        for extra in sorted(set(stencil.extras)):
            on_last = b.or_(self.last, b.less(self.within[0], self.size[0]))
            with b.if_then(b.and_(on_last, self.inside(Box(high=extra)))):
                for value, (block, field), _ in (store for store in stores if store[2] == extra):
                    self.outputs[block].store(value, *self.block_place(field, HERE))
        with b.if_then(self.inside(Box())):
            for i, (term, (_, op, _)) in enumerate(zip(terms, stencil.reductions, strict=True)):
                # Few threads raise a maximum, or have anything to add, so few need an atomic.
                place = 8, (share, 8), 8 * i * self.kernels.shares
                if op == "max":
                    wanted = b.fcmp_ordered(">", term, self.totals.load(term.type, *place))
                else:
                    wanted = b.fcmp_unordered("!=", term, term.type(0))
                with b.if_then(wanted):
                    b.atomic_rmw("f" + op, self.totals.address(*place), term, "monotonic")

    def block_place(self, field: int, at: Offset) -> tuple[Any, ...]:
        item = self.stencil.dtype.itemsize
        fixed = field * self.kernels.field_size + int(np.dot(at, self.kernels.strides))
        return item, (self.in_block, item), fixed * item

    def scratch_place(self, n: int, at: Offset) -> tuple[Any, ...]:
        item = self.schedule.item(n)
        fixed = self.kernels.places[n] + int(np.dot(at, self.kernels.strides)) * item
        return item, (self.in_scratch, item), fixed

    def value(self, wanted: Ref) -> Any:
        """Depth first, which keeps few values alive at once."""
        pending = [wanted]
        while pending:
            n, at = ref = pending[-1]
            node = self.stencil.nodes[n]
            loaded = self.schedule.level.get(n, self.level) < self.level
            if n in self.schedule.gates and not loaded and ref not in self.values:
                self.emit_gate(self.schedule.gates[n], at)
            if ref in self.values:
                pending.pop()
                continue
            operands = [] if loaded else [self.ref(m, moved(at, by)) for m, by in node.operands]
            if missing := [operand for operand in operands if operand not in self.values]:
                pending.append(missing[0])
                continue
            values = [self.values[operand] for operand in operands]
            self.values[ref] = self.load(n, at) if loaded else self.compute(n, at, values)
        return self.values[wanted]

    def emit_gate(self, gate: Gate, at: Offset) -> None:
        """A branch that shares no values with the rest, so that it has registers of its own."""
        b, outside = self.b, self.values

        def branch(place: int) -> list[Any]:
            refs = (self.stencil.nodes[n].operands[place] for n in gate.selects)
            return [self.value(self.ref(m, moved(at, by))) for m, by in refs]

        self.values = {}
        condition, usual, before = branch(0)[0], branch(1), b.block
        with b.if_then(b.extract_element(condition, INT(0)), likely=False):
            self.values = {}
            rare, inside = branch(2), b.block
        self.values = outside
        for n, *pair in zip(gate.selects, usual, rare, strict=True):
            self.values[self.ref(n, at)] = b.merged(pair, (before, inside))

    def ref(self, n: int, at: Offset) -> Ref:
        """Without the offsets that the value does not depend on."""
        axes = self.stencil.nodes[n].axes
        return Ref(n, tuple(step * (d in axes) for d, step in enumerate(at)))

    def load(self, n: int, at: Offset) -> Any:
        stored = self.schedule.stored_as(n)
        value = self.scratch.load(self.math.vector(stored), *self.scratch_place(n, at))
        return self.math.convert(value, stored, self.stencil.nodes[n].dtype)

    def compute(self, n: int, at: Offset, operands: list[Any]) -> Any:
        node = self.stencil.nodes[n]
        vector = self.math.vector(node.dtype)
        match node.op:
            case "constant":
                return self.math.constant(node.value, node.dtype)
            case "scalar":
                return self.scalars.load(vector, DOUBLE.itemsize, 8 * node.payload)
            case "lookup":
                return self.math.lookup(
                    operands[0], node.payload, lambda kind, i: self.scalars.load(kind, 8, (i, 8))
                )
            case "profile":
                (d,) = node.axes
                fixed = at[d] + self.kernels.profile_margin
                return self.profiles[node.payload].load(vector, 8, (self.cell[d], 8), 8 * fixed)
            case "field":
                block, field = node.payload
                return self.blocks[block].load(vector, *self.block_place(field, at))
        source = self.stencil.nodes[node.operands[-1].node].dtype
        return self.math.node(node.op, node.dtype, source, operands)
