"""Getting blocks, and copying planes within them."""

import functools
import itertools
import math
import mmap
from typing import Any

import jax
import numpy as np
from llvmlite import ir

from fluidshard.stencil.arithmetic import Arithmetic, call
from fluidshard.stencil.builder import INDEX, INT, POINTER, VOID, Builder
from fluidshard.stencil.copies import emit_copies
from fluidshard.stencil.cpu import native
from fluidshard.stencil.program import Copy, Frame

_HUGE_PAGE = 2 << 20


@functools.cache
def _allocator() -> str:
    def emit(b: Builder, arguments: list[Any], results: list[Any], *_: Any) -> None:
        if not hasattr(mmap, "MADV_HUGEPAGE"):
            return
        size = b.read(INDEX, arguments[0], 0)
        with b.if_then(b.less(2 * _HUGE_PAGE, size)):
            page = b.and_(b.ptrtoint(results[0], INDEX), INDEX(-mmap.PAGESIZE))
            call(b, "madvise", INT, b.inttoptr(page, POINTER), size, INT(mmap.MADV_HUGEPAGE))

    return native.build(emit, arguments=1, results=1)


def empty(shape: tuple[int, ...], like: jax.Array) -> jax.Array:
    """An unwritten array on huge pages; faulting in small ones would cost as much as a step.

    The call takes `like` as an operand, so that it is batched along with it, and so that XLA
    does not merge two calls that are given different arrays.
    """
    size = np.int64(math.prod(shape) * like.dtype.itemsize)
    result = jax.ShapeDtypeStruct(shape, like.dtype)
    array: jax.Array = jax.ffi.ffi_call(_allocator(), result, vmap_method="sequential")(size, like)
    return array


@functools.cache
def copier(
    frame: Frame,
    dtype: np.dtype,
    copies: tuple[Copy, ...],
    lanes: int,
    threads: int,
    about: int,
    back: bool,
) -> str:
    """A handler that makes the copies in place, a field per task.

    It takes flags, a block, and `about` more of them.
    """
    shape, item = frame.shape(1)[1:], dtype.itemsize
    fields = sorted({copy.field for copy in copies})

    def emit_axis(b: Builder, blocks: Any, flags: Any, axis: int, copies: list[Copy]) -> None:
        d = frame.dimension(axis) - 1
        plane = item * math.prod(shape[d + 1 :])
        width = 1 << min(lanes, plane // item).bit_length() - 1
        math_, step = Arithmetic(b, width), width * item
        wanted = {
            c.flag: b.icmp_signed("!=", b.read(INT, flags, 4 * c.flag), INT(0)) for c in copies
        }
        with b.loop(0, item * math.prod(shape), plane * shape[d]) as outer:
            for flag, group in itertools.groupby(copies, lambda copy: copy.flag):
                with b.if_then(wanted[flag]), b.loop(0, plane, step) as inner:
                    # The last vector overlaps the one before, rather than the next plane.
                    inner = b.select(b.less(inner, plane - step), inner, INDEX(plane - step))
                    starts = [b.at(block, outer, inner) for block in blocks]

                    def place(block: int, _: int, cell: int, starts: Any = starts) -> Any:
                        return b.at(starts[block], plane * frame.index(axis, cell))

                    emit_copies(math_, dtype, list(group), place, about, back)

    def emit(b: Builder, arguments: list[Any], results: list[Any], task: Any, _: Any) -> None:
        for number, field in enumerate(fields):
            with b.if_then(b.icmp_signed("==", task, INDEX(number))):
                blocks = (results[0], *arguments[2:])
                starts = [b.at(block, field * item * math.prod(shape)) for block in blocks]
                for axis in range(3)[:: -1 if back else 1]:
                    if along := [c for c in copies if (c.field, c.axis) == (field, axis)]:
                        emit_axis(
                            b, starts, arguments[0], axis, sorted(along, key=lambda c: c.flag)
                        )

    return native.build(emit, arguments=2 + about, results=1, tasks=len(fields), threads=threads)


@functools.cache
def slicer(shape: tuple[int, ...], item: int, d: int, depths: tuple[int, ...], inward: bool) -> str:
    """A handler that takes starts and a block, and copies slabs out of it, or into it in place.

    Given XLA's own slices of a block that is updated in place, XLA would copy the whole block.
    """
    plane = item * math.prod(shape[d + 1 :])

    def emit(b: Builder, arguments: list[Any], results: list[Any], *_: Any) -> None:
        block, slabs = (results[0], arguments[2:]) if inward else (arguments[1], results)
        for i, (slab, depth) in enumerate(zip(slabs, depths, strict=True)):
            start = b.sext(b.read(INT, arguments[0], 4 * i), INDEX)
            with b.if_then(b.less(-1, start)), b.loop(0, math.prod(shape[:d])) as run:
                inside = b.at(block, (run, plane * shape[d]), (start, plane))
                outside = b.at(slab, (run, plane * depth))
                ends = (inside, outside) if inward else (outside, inside)
                call(
                    b, "llvm.memcpy.p0.p0.i64", VOID, *ends, INDEX(plane * depth), ir.IntType(1)(0)
                )

    return native.build(emit, 2 + inward * len(depths), 1 if inward else len(depths))
