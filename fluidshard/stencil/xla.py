"""Stencils as XLA programs that keep their rolls, for any device and any sharding."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from fluidshard.stencil.graph import HERE, Node, Ref, Results, Stencil
from fluidshard.stencil.passes import Box, split_into_passes
from fluidshard.stencil.program import Copy, Frame, Program, along, changed, window, with_tables

_RENAMED = {op: f"bitwise_{op}" for op in ("and", "or", "xor", "not")}
_TEMPORARY_BLOCKS = 14


class XlaProgram(Program):
    """Blocks of `size` cells per axis. Rolls wrap, so the lower halo lies at the far end."""

    in_place, on_host, rounds = False, False, 1

    def __init__(
        self, stencils: Sequence[Stencil], size: Sequence[int], halo: Box, platform: str
    ) -> None:
        self.dtype, self.reach, self.platform = stencils[0].dtype, halo, platform
        self.frame = Frame((0, 1, 2), HERE, tuple(size))

    def describe(self) -> str:
        return "XLA"

    def temporary_bytes(self, fields: int) -> int:
        block = math.prod(self.frame.shape(fields)) * self.dtype.itemsize
        return _TEMPORARY_BLOCKS * block

    def positions(self, axis: int) -> np.ndarray:
        size, low = self.frame.size[axis], self.reach.low[axis]
        return (np.arange(size) - low) % size + low

    def pack(self, fields: Sequence[jax.Array]) -> jax.Array:
        def fit(field: jax.Array) -> jax.Array:
            field = field[tuple(map(slice, self.frame.size))]
            return jnp.pad(field, [(0, n) for n in np.subtract(self.frame.size, field.shape)])

        return jnp.stack([fit(field) for field in fields])

    def unpack(self, block: jax.Array, field: int, shape: Sequence[int]) -> jax.Array:
        values = block[field, *map(slice, shape)]
        return jnp.pad(values, [(0, n) for n in np.subtract(shape, values.shape)], "wrap")

    def views(
        self, blocks: Sequence[jax.Array], profiles: Sequence[jax.Array], axes: Sequence[int]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        return list(blocks), list(map(along, profiles, axes))

    def block_of(self, fields: Sequence[jax.Array]) -> jax.Array:
        return jnp.stack([jnp.broadcast_to(a, self.frame.size).astype(self.dtype) for a in fields])

    def spare(self, block: jax.Array, fields: int | None = None) -> jax.Array:
        return jnp.zeros_like(block, shape=self.frame.shape(fields or len(block)))

    def copy(
        self,
        block: jax.Array,
        copies: tuple[Copy, ...],
        flags: jax.Array,
        about: jax.Array | None = None,
        back: bool = False,
    ) -> jax.Array:
        """Masked rolls, which cost a sharded array nothing but halo-sized permutes."""
        if back:
            return jax.vjp(lambda b: self.copy(b, copies, flags, about), block)[1](block)[0]
        for axis in sorted({copy.axis for copy in copies}):
            shape = [len(block), *(n if a == axis else 1 for a, n in enumerate(self.frame.size))]
            masks: dict[Any, np.ndarray] = defaultdict(functools.partial(np.zeros, shape, bool))
            for copy in (copy for copy in copies if copy.axis == axis):
                mask = masks[copy._replace(field=0, to=copy.to - copy.source, source=0)]
                mask.reshape(len(block), -1)[copy.field, self.frame.index(axis, copy.to)] = True
            fill = functools.partial(_masked_rolls, block, about, masks, flags)
            (block,) = self._fence(flags[0] >= 0, fill, [block])
        return block

    def cut(
        self, block: jax.Array, axis: int, starts: jax.Array, depths: tuple[int, ...]
    ) -> Sequence[jax.Array]:
        return [
            lax.dynamic_slice_in_dim(block, starts[i], n, 1 + axis) for i, n in enumerate(depths)
        ]

    def paste(
        self, block: jax.Array, axis: int, starts: jax.Array, slabs: Sequence[jax.Array]
    ) -> jax.Array:
        kept = self.cut(block, axis, starts, tuple(slab.shape[1 + axis] for slab in slabs))
        for start, slab, old in zip(starts, slabs, kept, strict=True):
            block = lax.dynamic_update_slice_in_dim(
                block, jnp.where(start < 0, old, slab), start, 1 + axis
            )
        return block

    def apply(
        self,
        stencil: Stencil,
        blocks: Sequence[jax.Array],
        profiles: Sequence[jax.Array],
        scalars: jax.Array,
        extent: jax.Array,
        into: Sequence[jax.Array] = (),
    ) -> Results:
        blocks, profiles = self.views(blocks, profiles, stencil.profiles)
        if stencil.opaque:
            results = stencil.function(blocks, profiles, scalars)
        else:
            fence = functools.partial(self._fence, extent[0] >= 0)
            results = _replay(stencil, blocks, profiles, with_tables(stencil, scalars), fence)
        return in_window(self, stencil, self.reach, results, extent, into)

    def _fence(self, always: jax.Array, compute: Callable[[], Any], shapes: Any) -> Any:
        """`compute()`, out of reach of fusion with its readers.

        For CPUs, the XLA of jax 0.10 drops barriers before it fuses. It cannot drop a branch.
        """
        if self.platform != "cpu":
            return lax.optimization_barrier(compute())
        return lax.cond(always, compute, lambda: [jnp.zeros(s.shape, s.dtype) for s in shapes])


def covered(frame: Frame, start: Any, count: Any) -> jax.Array:
    """Which values of a view belong to so many cells from `start` onwards."""
    x, y, z = (
        (lax.broadcasted_iota(np.int32, frame.size, a) - frame.origin[a] - start[a]) % n < count[a]
        for a, n in enumerate(frame.size)
    )
    inside: jax.Array = x & y & z
    return inside


def in_window(
    program: Program,
    stencil: Stencil,
    halo: Box,
    results: Results,
    extent: jax.Array,
    into: Sequence[jax.Array],
) -> Results:
    """What `Program.apply` gives, from what a stencil's function gives on `Program.views`."""
    frame = program.frame
    inside = covered(frame, *window(stencil, halo, extent))
    made = [program.block_of(outputs) for outputs in results.blocks]
    if stencil.ghosts or (program.in_place and into):
        written = inside.transpose(frame.order) if stencil.ghosts else extent[0] > 0
        made = [jnp.where(written, new, old) for new, old in zip(made, into, strict=True)]
    return Results(
        lax.optimization_barrier(made),
        jnp.array([jnp.where(inside, a, -np.inf).max() for a in results.maxima], float),
        jnp.array([jnp.where(inside, a, 0).sum(dtype=float) for a in results.sums], float),
    )


def _masked_rolls(
    block: jax.Array, about: Any, masks: dict[Copy, np.ndarray], flags: jax.Array
) -> list[jax.Array]:
    filled = block

    @functools.cache
    def rolled(distance: int, axis: int) -> Any:
        return jax.tree.map(lambda b: jnp.roll(b, distance, 1 + axis), (block, about))

    for copy, mask in masks.items():
        value = changed(lambda op, *x: getattr(lax, op)(*x), copy, *rolled(copy.to, copy.axis))
        filled = jnp.where(mask & (flags[copy.flag] != 0), value, filled)
    return [filled]


def _replay(
    stencil: Stencil,
    blocks: Sequence[jax.Array],
    profiles: Sequence[jax.Array],
    scalars: jax.Array,
    fence: Callable[[Callable[[], Any], Any], Any],
) -> Results:
    """Evaluate the graph, with a fence around each pass so that XLA does not recompute it."""
    size, stored = blocks[0].shape[1:], dict[Ref, Any]()

    def value(ref: Ref, known: dict[Ref, Any]) -> Any:
        if ref not in known:
            node, axes = stencil.nodes[ref.node], [axis for axis in range(3) if ref.at[axis]]
            if axes:
                known[ref] = jnp.roll(value(Ref(ref.node), known), [-ref.at[a] for a in axes], axes)
            else:
                known[ref] = evaluate(node, [value(operand, known) for operand in node.operands])
        return known[ref]

    def evaluate(node: Node, operands: list[Any]) -> Any:
        match node.op:
            case "field":
                return blocks[node.payload[0]][node.payload[1]]
            case "profile":
                return jnp.broadcast_to(profiles[node.payload], size)
            case "scalar":
                return scalars[node.payload]
            case "lookup":
                return scalars[node.payload.start : node.payload.stop].take(
                    operands[0], mode="clip"
                )
            case "constant":
                return node.value
            case "copy":
                return jnp.broadcast_to(operands[0], size)
            case "convert_element_type":
                return lax.convert_element_type(operands[0], node.dtype)
            case "select_n" if node.axes:
                operands = [jnp.broadcast_to(operand, size) for operand in operands]
        return getattr(lax, _RENAMED.get(node.op, node.op))(*operands)

    def run(body: list[int], results: list[int]) -> list[Any]:
        known = dict(stored)
        for n in body:
            value(Ref(n), known)
        return [known[Ref(n)] for n in results]

    passes = split_into_passes(stencil)
    kept = {*stencil.outputs, *stencil.maxima, *stencil.sums}
    kept |= {ref.node for sweep in passes for ref in sweep.reads}
    for sweep in passes:
        results = [n for n in sweep.body if n in kept]
        shapes = [jax.ShapeDtypeStruct(size, stencil.nodes[n].dtype) for n in results]
        arrays = fence(functools.partial(run, sweep.body, results), shapes)
        stored.update(zip(map(Ref, results), arrays, strict=True))
    made: list[list[Any]] = [[] for _ in range(stencil.output_blocks)]
    for n, (block, _) in zip(stencil.outputs, stencil.targets, strict=True):
        made[block].append(stored[Ref(n)])
    return Results(
        made, *([stored[Ref(n)] for n in part] for part in (stencil.maxima, stencil.sums))
    )
