"""A stand-in for a card: the GPU kernels' own code, on this CPU, one thread after another.

Every access is checked against its buffer's size and alignment. Memory that a card would leave
undefined is NaN, and threads run backwards, so that nothing can lean on either.
"""

import contextlib
import ctypes
import functools
import math

import jax
import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from fluidshard import stepper
from fluidshard.stencil.arithmetic import call
from fluidshard.stencil.builder import BYTE, INDEX, INT, POINTER, VOID, Builder
from fluidshard.stencil.cpu import native
from fluidshard.stencil.gpu import check, launch

strays = ctypes.c_int64(0)
llvm.add_symbol("fluidshard_strays", ctypes.addressof(strays))


class Checked(launch.Buffer):
    """A stray access is counted, and goes to the buffer's first bytes instead."""

    def __init__(self, builder, pointer, size):
        super().__init__(builder, pointer)
        self.size = size

    def address(self, width, *offset):
        b = self.b
        if "checked" not in b.module.globals:
            _define_check(b.module)
        arguments = [b.total(*offset), INDEX(width), INDEX(self.size)]
        return b.at(self.pointer, b.call(b.module.globals["checked"], arguments))


def _define_check(module):
    b = Builder.define(module, "checked", [INDEX] * 3, INDEX)
    b.function.attributes.add("noinline")
    offset, width, size = b.function.args
    misaligned = b.icmp_signed("!=", b.and_(offset, b.sub(width, INDEX(1))), INDEX(0))
    outside = b.or_(b.less(offset, 0), b.less(size, b.add(offset, width)))
    with b.if_then(b.or_(misaligned, outside)):
        b.atomic_rmw(
            "add", ir.GlobalVariable(module, INDEX, "fluidshard_strays"), INDEX(1), "monotonic"
        )
        b.ret(INDEX(0))
    b.ret(offset)


@functools.cache
def _handler(kernel, operands, results, lent):
    fresh = [i for i in range(len(results)) if i not in lent]

    def emit(b, arguments, outputs, *_):
        pointers = arguments + [outputs[i] for i in fresh]
        sizes = [*operands, *(results[i] for i in fresh)]
        for i in fresh:
            poison = outputs[i], BYTE(255), INDEX(results[i]), ir.IntType(1)(0)
            call(b, "llvm.memset.p0.i64", VOID, *poison)
        one = Builder.define(b.module, "thread", [INT, INT, *[POINTER] * len(pointers)])
        group, thread, *given = one.function.args
        buffers = [Checked(one, *pair) for pair in zip(given, sizes, strict=True)]
        kernel.emit(one, buffers, group, thread)
        one.ret_void()
        with b.loop(1 - kernel.groups, 1) as group, b.loop(1 - kernel.threads, 1) as thread:
            b.call(one.function, [b.trunc(b.neg(n), INT) for n in (group, thread)] + pointers)

    return native.build(emit, len(operands), len(results))


def run(kernel, operands, results, lent):
    sizes = [
        tuple(math.prod(a.shape) * a.dtype.itemsize for a in part) for part in (operands, results)
    ]
    name = _handler(kernel, *sizes, tuple(lent.values()))
    return jax.ffi.ffi_call(name, results, input_output_aliases=lent, vmap_method="sequential")(
        *operands
    )


@contextlib.contextmanager
def as_card(launcher=run, checked=False):
    """Models take the CPU for an NVIDIA GPU meanwhile."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(check, "is_nvidia", lambda device: True)
        patch.setattr(launch, "on_card", launcher)
        if not checked:
            patch.setattr(check, "fault", lambda *_: None)
        patch.setattr(stepper, "_stepper", functools.cache(stepper.Stepper))
        before = strays.value
        yield
        assert strays.value == before, "a kernel reached outside a buffer"
