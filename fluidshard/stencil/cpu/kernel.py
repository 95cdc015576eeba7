"""The code of one stencil: a function per pass, and the sweep of a tile that calls them."""

import functools
import math
from contextlib import nullcontext
from typing import Any

import numpy as np
from llvmlite import ir

from fluidshard.stencil.arithmetic import DOUBLE, Arithmetic, call, suffix
from fluidshard.stencil.builder import INDEX, INT, POINTER, VOID, Builder
from fluidshard.stencil.cpu import native
from fluidshard.stencil.cpu.schedule import LINE, Schedule, Stream
from fluidshard.stencil.gates import Gate
from fluidshard.stencil.graph import HERE, Offset, Ref, moved
from fluidshard.stencil.passes import Box, Pass

# A tile is described to the passes by three integers of each kind, at these byte offsets.
_START, _SIZE, _LAST = 0, 24, 48
_PREFETCH_TO_L2 = INT(0), INT(2), INT(1)  # for reading, with moderate locality, as data


class Kernel:
    """A stencil compiled for blocks of `shape`, whose cell 0 is at `origin`.

    Its arguments are the window, the scalars, the blocks and the profiles. Its results are the
    reductions of each tile, scratch space, and the output blocks.
    """

    def __init__(
        self,
        schedule: Schedule,
        shape: tuple[int, ...],
        origin: tuple[int, ...],
        tile: tuple[int, ...],
        tiles: tuple[int, ...],
        threads: int,
        profile_margin: int,
    ) -> None:
        self.schedule, self.stencil, self.lanes = schedule, schedule.stencil, schedule.lanes
        self.origin, self.tile, self.tiles = origin, tile, tiles
        self.profile_margin = profile_margin
        self.item = self.stencil.dtype.itemsize
        self.field_bytes = self.item * math.prod(shape)
        self.strides = [self.item * math.prod(shape[d + 1 :]) for d in range(3)]
        self.storage, self.prefetches = schedule.storage(tile), schedule.prefetches()
        self.tasks = math.prod(tiles)
        self.threads = min(threads, self.tasks)
        # A thread's scratch space holds its rings, then a vector for each reduction.
        self.scratch_bytes = self.storage.size + 2 * LINE * len(self.stencil.reductions)
        arguments = 2 + self.stencil.blocks + len(self.stencil.profiles)
        results = 2 + self.stencil.output_blocks
        self.name = native.build(self._emit_tile, arguments, results, self.tasks, self.threads)

    def running(self, b: Builder, scratch: Any, number: int) -> Any:
        return b.at(scratch, self.storage.size + 2 * LINE * number)

    def _emit_tile(
        self, b: Builder, arguments: list[Any], results: list[Any], task: Any, thread: Any
    ) -> None:
        (window, *inputs), (reduced, scratch, *output) = arguments, results
        scratch, tile = b.at(scratch, (thread, self.scratch_bytes)), b.reserve(72)
        sizes, filled, margins = [], [], []
        for d, full in enumerate(self.tile):
            number = b.udiv(task, INDEX(math.prod(self.tiles[d + 1 :])))
            start = b.total((b.urem(number, INDEX(self.tiles[d])), full))
            first, count = (b.sext(b.read(INT, window, 4 * i), INDEX) for i in (d, 3 + d))
            margins.append((b.neg(start), left := b.sub(count, start)))
            start = b.add(first, start)
            last = b.less(left, full + 1)
            sizes.append(b.select(last, left, INDEX(full)))
            filled.append(b.less(0, left))
            for kind, value in ((_START, start), (_SIZE, sizes[d]), (_LAST, b.zext(last, INDEX))):
                b.write(value, tile, kind + 8 * d)

        reductions, sweep = self.stencil.reductions, self.schedule.sweep
        math_ = Arithmetic(b, self.lanes)
        for i, (*_, start) in enumerate(reductions):
            b.write(math_.constant(start, DOUBLE), self.running(b, scratch, i), 0)
        pointers = [tile, scratch, *inputs, *output]
        with (
            b.if_then(functools.reduce(b.and_, filled)),
            b.loop(sweep.low[0], b.total(sizes[0], sweep.high[0])) as x,
            b.loop(sweep.low[1], b.total(sizes[1], sweep.high[1])) as y,
        ):
            for p in self.schedule.passes:
                row = [b.total(*pair) for pair in zip((x, y), self.schedule.lead[p], strict=True)]
                with b.if_then(_within(b, row, [(0, size) for size in sizes], p.box)):
                    work = _Row(self, p, b.module, len(pointers)).emit()
                    if support := self.schedule.support.get(p):
                        zeros = _Row(self, p, b.module, len(pointers)).emit(zeros=True)
                        work = b.select(_within(b, row, margins, support), work, zeros)
                    b.call(work, [*row, *pointers])
        single = Arithmetic(b, 1)
        for i, (_, op, _) in enumerate(reductions):
            running = self.running(b, scratch, i)
            value, *others = (
                b.read(single.vector(DOUBLE), running, 8 * n) for n in range(self.lanes)
            )
            for other in others:
                value = single.apply(op, DOUBLE, [value, other])
            b.write(value, reduced, (task, 8 * len(reductions)), 8 * i)


def _within(b: Builder, row: list[Any], ends: list[Any], box: Box) -> Any:
    tests = [b.less(b.total(ends[d][0], box.low[d] - 1), row[d]) for d in range(2)]
    tests += [b.less(row[d], b.total(ends[d][1], box.high[d])) for d in range(2)]
    return functools.reduce(b.and_, tests)


class _Row:
    """Emits the function that runs one pass along one row of a tile."""

    def __init__(self, kernel: Kernel, sweep: Pass, module: Any, pointers: int) -> None:
        self.kernel, self.sweep, self.nodes = kernel, sweep, kernel.stencil.nodes
        name = module.get_unique_name("row")
        self.b = b = Builder.define(module, name, [INDEX] * 2 + [POINTER] * pointers)
        self.math = Arithmetic(b, kernel.lanes)
        self.x, self.y, self.tile, self.scratch, self.scalars, *rest = b.function.args
        for pointer in (self.tile, self.scratch):
            pointer.add_attribute("noalias")
        blocks, profiles = kernel.stencil.blocks, len(kernel.stencil.profiles)
        self.profiles = rest[blocks : blocks + profiles]
        self.blocks = rest[:blocks] + rest[blocks + profiles :]  # the inputs, then the outputs
        self.values: dict[Ref, Any] = {}
        self.rows: dict[tuple[Any, ...], Any] = {}
        self.entry, gates = b.block, kernel.schedule.gates[sweep]
        self.gates = {n: gate for gate in gates for n in gate.selects}
        self.gated = {n for gate in gates for n in gate.work}

    def emit(self, zeros: bool = False) -> Any:
        """With `zeros`, for a row outside the pass's support."""
        b, kernel, sweep = self.b, self.kernel, self.sweep
        self.size = [b.read(INDEX, self.tile, _SIZE + 8 * d) for d in range(3)]
        self.cell = [
            b.total(b.read(INDEX, self.tile, _START + 8 * d), within)
            for d, within in enumerate((self.x, self.y, 0))
        ]
        self.offset = b.total(
            *((b.total(self.cell[d], kernel.origin[d]), kernel.strides[d]) for d in range(3))
        )
        with b.loop(
            kernel.schedule.start(sweep), b.total(self.size[2], sweep.box.high[2]), kernel.lanes
        ) as z:
            # Hidden from LLVM, which would spend most of its time on giving each address a counter.
            self.z = b.asm(ir.FunctionType(INDEX, [INDEX]), "", "=r,0", [z], side_effect=False)
            if zeros:
                for n in sweep.body:
                    self.keep(n, self.math.constant(0, self.nodes[n].dtype))
            else:
                for stream in kernel.prefetches[sweep]:
                    self.prefetch(stream)
                for n in (n for n in sweep.body if n not in self.gated):
                    self.keep(n, self.value(Ref(n)))
                self.emit_results()
        b.ret_void()
        return b.function

    def keep(self, n: int, value: Any) -> None:
        if n in self.kernel.storage.places:
            value = self.math.convert(value, self.nodes[n].dtype, self.kernel.schedule.stored_as(n))
            self.b.store(value, self.in_ring(n, HERE), align=1)

    def before_loop(self) -> Any:
        """A context in which code is emitted once for the row."""
        return nullcontext() if self.b.block is self.entry else self.b.goto_block(self.entry)

    def value(self, ref: Ref) -> Any:
        if ref not in self.values:
            node = self.nodes[ref.node]
            if 2 in node.axes:
                self.values[ref] = self.compute(*ref)
            else:
                with self.before_loop():
                    self.values[ref] = self.compute(*ref)
        return self.values[ref]

    def compute(self, n: int, at: Offset) -> Any:
        b, kernel, node = self.b, self.kernel, self.nodes[n]
        vector, item = self.math.vector(node.dtype), node.dtype.itemsize
        if node.op == "constant":
            return self.math.constant(node.value, node.dtype)
        if node.op == "scalar":
            return self.math.splat(b.read(vector.element, self.scalars, node.payload * item))
        if node.op == "profile":
            (d,) = node.axes
            entry = b.total(self.cell[d], at[d] + kernel.profile_margin, self.z if d == 2 else 0)
            value = b.read(
                vector if d == 2 else vector.element, self.profiles[node.payload], (entry, item)
            )
            return value if d == 2 else self.math.splat(value)
        if node.op == "field":
            block, field = node.payload
            return b.load(self.in_block(self.blocks[block], field, at), typ=vector, align=1)
        if node.from_field and kernel.schedule.owner[n] is not self.sweep:
            stored = kernel.schedule.stored_as(n)
            value = b.load(self.in_ring(n, at), typ=self.math.vector(stored), align=1)
            return self.math.convert(value, stored, node.dtype)
        if n in self.gates:
            self.emit_gate(self.gates[n])
            return self.values[Ref(n)]
        operands = [self.value(Ref(m, moved(at, by))) for m, by in node.operands]
        if node.op == "lookup":
            return self.math.lookup(
                operands[0], node.payload, lambda kind, i: b.read(kind, self.scalars, (i, 8))
            )
        source = self.nodes[node.operands[-1].node].dtype
        return self.math.node(node.op, node.dtype, source, operands)

    def emit_gate(self, gate: Gate) -> None:
        b, owner = self.b, self.kernel.schedule.owner
        for n in sorted(gate.work):
            for ref in self.nodes[n].operands:
                if owner.get(ref.node) is self.sweep and ref.node not in gate.work:
                    self.value(ref)
        choices = [self.nodes[n].operands[1:] for n in gate.selects]
        for _, chosen in choices:
            if chosen.node not in gate.work:
                self.value(chosen)
        condition, usual = self.value(gate.condition), [self.value(ref) for ref, _ in choices]
        outside, before, mask = dict(self.values), b.block, ir.IntType(self.kernel.lanes)
        with b.if_then(b.icmp_unsigned("!=", b.bitcast(condition, mask), mask(0)), likely=False):
            pairs = zip(choices, usual, strict=True)
            mixed = [b.select(condition, self.value(ref), other) for (_, ref), other in pairs]
            inside = b.block
        self.values = outside
        for n, *pair in zip(gate.selects, usual, mixed, strict=True):
            self.values[Ref(n)] = b.merged(pair, (before, inside))

    def in_block(self, block: Any, field: int, at: Offset) -> Any:
        b, kernel = self.b, self.kernel
        if (block.name,) not in self.rows:
            with self.before_loop():
                self.rows[block.name,] = b.at(block, self.offset)
        fixed = field * kernel.field_bytes + int(np.dot(at, kernel.strides))
        return b.at(b.at(self.rows[block.name,], (self.z, kernel.item)), fixed)

    def prefetch(self, stream: Stream) -> None:
        """Fetch the stream's next row, which after the last of a plane is the first of the next."""
        b, kernel, lead = self.b, self.kernel, self.kernel.schedule.lead[self.sweep]
        block = self.blocks[stream.block]
        key = (block.name, stream.lead, stream.box)
        if key not in self.rows:
            with self.before_loop():
                dx, dy = stream.lead[0] - lead[0], stream.lead[1] - lead[1] + 1
                height = b.total(self.size[1], stream.box.high[1] - stream.box.low[1])
                within = b.less(b.total(self.y, dy - stream.box.low[1]), height)
                wrap = b.total(kernel.strides[0], (height, -kernel.strides[1]))
                fixed = dx * kernel.strides[0] + dy * kernel.strides[1]
                self.rows[key] = b.at(block, self.offset, fixed, b.select(within, INDEX(0), wrap))
        address = b.at(
            b.at(self.rows[key], (self.z, kernel.item)), stream.field * kernel.field_bytes
        )
        call(b, "llvm.prefetch.p0", VOID, address, *_PREFETCH_TO_L2)

    def in_ring(self, n: int, at: Offset) -> Any:
        b, schedule, plane = self.b, self.kernel.schedule, self.kernel.storage.plane
        (ring, offset), item = self.kernel.storage.places[n], schedule.stored_as(n).itemsize
        row, fixed = self.scratch, ring.start + offset + at[2] * item
        if ring.rows > 1:
            if (ring, at[:2]) not in self.rows:
                with self.before_loop():
                    positive = ring.rows << 20
                    number = b.total((self.x, plane), self.y, at[0] * plane + at[1] + positive)
                    slot = b.urem(number, INDEX(ring.rows))
                    self.rows[ring, at[:2]] = b.at(self.scratch, (slot, ring.slot))
            row = self.rows[ring, at[:2]]
        return b.at(b.at(row, (self.z, item)), fixed)

    def emit_results(self) -> None:
        """Store outputs and reduce in the cells that the tile owns, and in no others."""
        b, stencil, stores = self.b, self.kernel.stencil, []
        outputs = zip(stencil.outputs, stencil.targets, stencil.extras, strict=True)
        for n, (block, field), extra in outputs:
            if n in self.sweep.body:
                address = self.in_block(self.blocks[stencil.blocks + block], field, HERE)
                stores.append((self.value(Ref(n)), address, extra))
        for i, (n, op, _) in enumerate(stencil.reductions):
            if n in self.sweep.body:
                address = self.kernel.running(b, self.scratch, i)
                so_far = b.load(address, typ=self.math.vector(DOUBLE), align=1)
                value = self.math.apply(op, DOUBLE, [self.value(Ref(n)), so_far])
                stores.append((value, address, HERE))
        if not stores:
            return
        with self.before_loop():
            width = self.owned(HERE)
        whole = b.and_(b.less(-1, self.z), b.less(b.total(self.z, self.kernel.lanes - 1), width))
        with b.if_else(whole, likely=True) as (inside, on_edge):
            with inside:
                for value, address, _ in stores:
                    b.store(value, address, align=1)
            with on_edge:
                lanes = ir.VectorType(INT, self.kernel.lanes)(list(range(self.kernel.lanes)))
                cells = b.add(self.math.splat(b.trunc(self.z, INT)), lanes)
                for value, address, extra in stores:
                    with self.before_loop():
                        limit = self.math.splat(b.trunc(self.owned(extra), INT))
                    name = f"llvm.masked.store.{suffix(value.type)}.p0"
                    call(b, name, VOID, value, address, b.icmp_unsigned("<", cells, limit))

    def owned(self, extra: Offset) -> Any:
        """How many cells of this row the tile owns, of an output that extends by `extra`."""
        b = self.b
        x, y, z = (
            b.total(self.size[d], (b.read(INDEX, self.tile, _LAST + 8 * d), extra[d]))
            for d in range(3)
        )
        inside = b.and_(b.icmp_unsigned("<", self.x, x), b.icmp_unsigned("<", self.y, y))
        return b.select(inside, z, INDEX(0))
