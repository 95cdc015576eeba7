"""The code of one stencil: a function per pass, and the sweep of a tile that calls them."""

import functools
import math
from contextlib import nullcontext
from typing import Any

import numpy as np
from llvmlite import ir

from fluidshard.stencil.arithmetic import Arithmetic, call, element, suffix
from fluidshard.stencil.cpu import native
from fluidshard.stencil.cpu.builder import INDEX, INT, POINTER, VOID, Builder
from fluidshard.stencil.cpu.schedule import LINE, Schedule, Stream
from fluidshard.stencil.graph import HERE, Offset, Ref, moved
from fluidshard.stencil.passes import Pass

# A tile is described to the passes by three integers of each kind, at these byte offsets.
_START, _SIZE, _LAST = 0, 24, 48
_PREFETCH_TO_L2 = INT(0), INT(2), INT(1)  # for reading, with moderate locality, as data


class Kernel:
    """A stencil compiled for blocks of `shape`, whose cell 0 is at `origin`.

    Its arguments are the extent, the scalars, the blocks and the profiles. Its results are the
    maxima of each tile, scratch space, and the outputs if there are any.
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
        # A thread's scratch space holds its rings, then a vector for each maximum.
        self.scratch_bytes = self.storage.size + 2 * LINE * len(self.stencil.maxima)
        arguments = 2 + self.stencil.blocks + len(self.stencil.profiles)
        results = 2 + bool(self.stencil.outputs)
        self.name = native.build(self._emit_tile, arguments, results, self.tasks, self.threads)

    def largest(self, b: Builder, scratch: Any, number: int) -> Any:
        return b.at(scratch, self.storage.size + 2 * LINE * number)

    def _emit_tile(
        self, b: Builder, arguments: list[Any], results: list[Any], task: Any, thread: Any
    ) -> None:
        (extent, *inputs), (maxima, scratch, *output) = arguments, results
        scratch, tile = b.at(scratch, (thread, self.scratch_bytes)), b.reserve(72)
        sizes, filled = [], []
        for d, full in enumerate(self.tile):
            number = b.udiv(task, INDEX(math.prod(self.tiles[d + 1 :])))
            start = b.total((b.urem(number, INDEX(self.tiles[d])), full))
            left = b.sub(b.sext(b.read(INT, extent, 4 * d), INDEX), start)
            last = b.less(left, full + 1)
            sizes.append(b.select(last, left, INDEX(full)))
            filled.append(b.less(0, left))
            for kind, value in ((_START, start), (_SIZE, sizes[d]), (_LAST, b.zext(last, INDEX))):
                b.write(value, tile, kind + 8 * d)

        dtype, sweep = self.stencil.dtype, self.schedule.sweep
        lowest = Arithmetic(b, self.lanes).constant(-np.inf, dtype)
        for i in range(len(self.stencil.maxima)):
            b.write(lowest, self.largest(b, scratch, i), 0)
        pointers = [tile, scratch, *inputs, *output]
        with (
            b.if_then(functools.reduce(b.and_, filled)),
            b.loop(sweep.low[0], b.total(sizes[0], sweep.high[0])) as x,
            b.loop(sweep.low[1], b.total(sizes[1], sweep.high[1])) as y,
        ):
            for p in self.schedule.passes:
                row = [b.total(*pair) for pair in zip((x, y), self.schedule.lead[p], strict=True)]
                inside = [b.less(p.box.low[d] - 1, row[d]) for d in range(2)]
                inside += [b.less(row[d], b.total(sizes[d], p.box.high[d])) for d in range(2)]
                with b.if_then(functools.reduce(b.and_, inside)):
                    b.call(_Row(self, p, b.module, len(pointers)).emit(), [*row, *pointers])
        for i in range(len(self.stencil.maxima)):
            lanes = b.read(lowest.type, self.largest(b, scratch, i), 0)
            value = call(b, f"llvm.vector.reduce.fmax.{suffix(lanes.type)}", element(dtype), lanes)
            b.write(value, maxima, (task, len(self.stencil.maxima) * self.item), i * self.item)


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
        self.blocks, self.profiles = rest[:blocks], rest[blocks : blocks + profiles]
        self.output: Any = rest[-1] if kernel.stencil.outputs else None
        self.values: dict[Ref, Any] = {}
        self.rows: dict[tuple[Any, ...], Any] = {}
        self.entry = b.block

    def emit(self) -> Any:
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
        ) as self.z:
            for stream in kernel.prefetches[sweep]:
                self.prefetch(stream)
            for n in sweep.body:
                value = self.value(Ref(n))
                if n in kernel.storage.places:
                    dtype, stored = self.nodes[n].dtype, kernel.schedule.stored_as(n)
                    value = value if dtype == stored else self.math.convert(value, dtype, stored)
                    b.store(value, self.in_ring(n, HERE), align=1)
            self.emit_results()
        b.ret_void()
        return b.function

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
        vector, item = self.math.vector(node.dtype), kernel.item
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
            return value if stored == node.dtype else self.math.convert(value, stored, node.dtype)
        operands = [self.value(Ref(m, moved(at, by))) for m, by in node.operands]
        dtype = self.nodes[node.operands[-1].node].dtype
        if node.op == "convert_element_type":
            return self.math.convert(operands[0], dtype, node.dtype)
        return self.math.apply(node.op, dtype, operands)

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
        block = self.output if stream.block is None else self.blocks[stream.block]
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
        """Store outputs and raise maxima in the cells that the tile owns, and in no others."""
        b, stencil, dtype = self.b, self.kernel.stencil, self.kernel.stencil.dtype
        stores = [
            (self.value(Ref(n)), self.in_block(self.output, i, HERE), stencil.extras[i])
            for i, n in enumerate(stencil.outputs)
            if n in self.sweep.body
        ]
        for i, n in enumerate(stencil.maxima):
            if n in self.sweep.body:
                address = self.kernel.largest(b, self.scratch, i)
                largest = b.load(address, typ=self.math.vector(dtype), align=1)
                larger = self.math.apply("max", dtype, [self.value(Ref(n)), largest])
                stores.append((larger, address, HERE))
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
