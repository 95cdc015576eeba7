"""Kernels that copy planes within a block, out of it and into it, and touch nothing else."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from fluidshard.stencil.arithmetic import Arithmetic
from fluidshard.stencil.builder import INDEX, INT, Builder
from fluidshard.stencil.copies import emit_copies
from fluidshard.stencil.gpu.kernel import digits
from fluidshard.stencil.gpu.launch import Buffer, Launch
from fluidshard.stencil.program import Copy, Frame

_THREADS = 128


def _for_each(name: str, shape: tuple[int, ...], work: Any) -> Launch:
    """A thread for each index into `shape`, which calls `work(builder, buffers, *index)`."""

    def emit(b: Builder, buffers: list[Buffer], group: Any, thread: Any) -> None:
        number = b.total((b.zext(group, INDEX), _THREADS), b.zext(thread, INDEX))
        with b.if_then(b.less(number, math.prod(shape))):
            work(b, buffers, *digits(b, number, shape))

    return Launch(name, emit, math.ceil(math.prod(shape) / _THREADS), _THREADS)


@functools.cache
def copier(
    frame: Frame, dtype: np.dtype, copies: tuple[Copy, ...], about: int, back: bool
) -> Launch:
    """Takes flags, a block and `about` more, and makes copies that are all along one axis."""
    shape, item, axis = frame.shape(1), dtype.itemsize, copies[0].axis
    d = frame.dimension(axis)
    plane = math.prod(shape[d + 1 :])

    def work(b: Builder, buffers: list[Buffer], outer: Any, inner: Any) -> None:
        (flags, *blocks), math_ = buffers, Arithmetic(b, 1)
        start = b.total((outer, item * plane * shape[d]), (inner, item))

        def place(block: int, field: int, cell: int) -> Any:
            fixed = field * math.prod(shape) + plane * frame.index(axis, cell)
            return blocks[block].address(item, start, item * fixed)

        for flag, some in itertools.groupby(sorted(copies, key=lambda c: c.flag), lambda c: c.flag):
            with b.if_then(b.icmp_signed("!=", flags.load(INT, 4, 4 * flag), INT(0))):
                emit_copies(math_, dtype, list(some), place, about, back)

    return _for_each("halo_copy", (math.prod(shape[:d]), plane), work)


@functools.cache
def slicer(
    shape: tuple[int, ...], dtype: np.dtype, d: int, depths: tuple[int, ...], inward: bool
) -> Launch:
    """Takes starts, a block and slabs, and copies the slabs out of the block, or into it."""
    plane, item = math.prod(shape[d + 1 :]), dtype.itemsize

    def work(b: Builder, buffers: list[Buffer], run: Any, layer: Any, inner: Any) -> None:
        (starts, block, *slabs), kind = buffers, Arithmetic(b, 1).vector(dtype)
        for i, (slab, depth) in enumerate(zip(slabs, depths, strict=True)):
            start = b.sext(starts.load(INT, 4, 4 * i), INDEX)
            with b.if_then(b.and_(b.less(-1, start), b.less(layer, depth))):
                common = (layer, item * plane), (inner, item)
                inside = block, ((run, item * plane * shape[d]), (start, item * plane), *common)
                outside = slab, ((run, item * plane * depth), *common)
                (to, here), (source, there) = (inside, outside) if inward else (outside, inside)
                to.store(source.load(kind, item, *there), item, *here)

    name = "halo_paste" if inward else "halo_cut"
    return _for_each(name, (math.prod(shape[:d]), max(depths), plane), work)
