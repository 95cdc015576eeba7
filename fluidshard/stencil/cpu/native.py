"""Registers machine code with XLA, as a handler of its foreign function interface."""

import ctypes
from collections.abc import Callable
from typing import Any

import jax
from llvmlite import ir

from fluidshard.stencil.builder import INDEX, INT, POINTER, Builder
from fluidshard.stencil.cpu.machine import fingerprint, load
from fluidshard.stencil.cpu.threads import share_out

# Byte offsets into the structures of xla/ffi/api/c_api.h. The handler declares the version that
# they were taken from, so an XLA that no longer supports it refuses the handler.
_FFI_VERSION = (0, 3)
_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS, _BUFFER_DATA = 8, 72, 112, 24
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION, _IS_METADATA = 8, 24, 24, 1

_registered: set[str] = set()


def build(
    emit: Callable[[Builder, list[Any], list[Any], Any, Any], None],
    arguments: int,
    results: int,
    tasks: int = 1,
    threads: int = 1,
) -> str:
    """Compile a handler, register it with XLA, and return its name for `jax.ffi.ffi_call`.

    `emit(builder, arguments, results, task, thread)` writes the code of one task, given pointers
    to the buffers.
    """
    module = ir.Module()
    b = Builder.define(module, "task", [POINTER, INDEX, INDEX])
    frame, task, thread = b.function.args

    def buffers(offset: int, count: int) -> list[Any]:
        table = b.read(POINTER, frame, offset)
        return [b.read(POINTER, b.read(POINTER, table, 8 * i), _BUFFER_DATA) for i in range(count)]

    emit(b, buffers(_FRAME_ARGUMENTS, arguments), buffers(_FRAME_RESULTS, results), task, thread)
    b.ret_void()
    _emit_handler(module, b.function, tasks, min(tasks, threads))

    source = str(module)
    name = f"fluidshard_{fingerprint(source)}"
    if name not in _registered:
        handler = ctypes.cast(load(source, "handler"), ctypes.CFUNCTYPE(None))
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
        _registered.add(name)
    return name


def _emit_handler(module: Any, task: Any, tasks: int, threads: int) -> None:
    b = Builder.define(module, "handler", [POINTER], POINTER)
    (frame,) = b.function.args
    extension = b.read(POINTER, frame, _FRAME_EXTENSION)
    with b.if_then(b.icmp_unsigned("!=", extension, POINTER(None))):
        kind = b.read(INT, extension, _EXTENSION_TYPE)
        with b.if_then(b.icmp_signed("==", kind, INT(_IS_METADATA))):
            metadata = b.read(POINTER, extension, _EXTENSION_METADATA)
            for i, value in enumerate([*_FFI_VERSION, 0]):  # the traits follow the version
                b.write(INT(value), metadata, _METADATA_VERSION + 4 * i)
            b.ret(POINTER(None))
    if threads > 1:
        share_out(b, task, frame, tasks, threads)
    else:
        with b.loop(0, tasks) as number:
            b.call(task, [frame, number, INDEX(0)])
    b.ret(POINTER(None))
