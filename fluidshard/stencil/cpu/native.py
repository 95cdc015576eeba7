"""Machine code that XLA can call: compiling it, and sharing its tasks out among threads."""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import llvmlite.binding as llvm
from llvmlite import ir

from fluidshard.stencil.arithmetic import call

POINTER, INDEX, INT, BYTE, VOID = ir.PointerType(), *map(ir.IntType, (64, 32, 8)), ir.VoidType()

# Byte offsets into the structures of xla/ffi/api/c_api.h. The handler declares the version that
# they were taken from, so an XLA that no longer supports it refuses the handler.
_FFI_VERSION = (0, 3)
_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS, _BUFFER_DATA = 8, 72, 112, 24
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION, _IS_METADATA = 8, 24, 24, 1

_engines: dict[str, Any] = {}  # own the machine code, which XLA may call until the process ends


@functools.cache
def host() -> tuple[str, str]:
    """This processor's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_bytes() -> int:
    features = host()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


class Builder(ir.IRBuilder):
    """Adds integer arithmetic on a mix of Python and LLVM values, addresses and loops."""

    @classmethod
    def define(cls, module: Any, name: str, arguments: Sequence[Any], result: Any = VOID) -> Any:
        function = ir.Function(module, ir.FunctionType(result, arguments), name)
        return cls(function.append_basic_block())

    def total(self, *terms: Any) -> Any:
        """A sum of values, and of products of those that are given as tuples."""
        products = (
            functools.reduce(self.mul, map(index, term if isinstance(term, tuple) else (term,)))
            for term in terms
        )
        return functools.reduce(self.add, products)

    def less(self, a: Any, b: Any) -> Any:
        return self.icmp_signed("<", index(a), index(b))

    def at(self, pointer: Any, *bytes_: Any) -> Any:
        return self.gep(pointer, [self.total(*bytes_)], source_etype=BYTE)

    def read(self, kind: Any, pointer: Any, *bytes_: Any) -> Any:
        return self.load(self.at(pointer, *bytes_), typ=kind, align=1)

    def write(self, value: Any, pointer: Any, *bytes_: Any) -> None:
        self.store(value, self.at(pointer, *bytes_), align=1)

    def reserve(self, size: int) -> Any:
        """Bytes on the stack."""
        space = self.alloca(INDEX, size=-(-size // 8))
        space.type = POINTER
        return space

    @contextmanager
    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        entry, body, done = self.block, self.append_basic_block(), self.append_basic_block()
        self.cbranch(self.less(start, stop), body, done)
        self.position_at_end(body)
        counter = self.phi(INDEX)
        yield counter
        following = self.total(counter, step)
        counter.add_incoming(index(start), entry)
        counter.add_incoming(following, self.block)
        self.cbranch(self.less(following, stop), body, done)
        self.position_at_end(done)


def index(value: Any) -> Any:
    return value if isinstance(value, ir.Value) else INDEX(int(value))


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
    _emit_handler(module, _emit_worker(module, b.function, tasks, min(tasks, threads)))
    return _register(str(module))


def _emit_worker(module: Any, task: Any, tasks: int, threads: int) -> Any:
    """Each thread starts up to two more, then takes tasks until none is left.

    A thread inherits its creator's CPU affinity and floating-point mode. Nothing outlives the
    call, so several devices can be in the same handler at once.
    """
    b = Builder.define(module, "worker", [POINTER], POINTER)
    (job,) = b.function.args  # the call frame, the next task and the next thread

    def take(offset: int) -> Any:
        return b.atomic_rmw("add", b.at(job, offset), INDEX(1), "monotonic")

    handles, thread, started = b.reserve(16), take(16), []
    for child in range(2 * (threads > 1)):
        before = b.block
        with b.if_then(b.less(b.total((thread, 2), 1 + child), threads)):
            handle, inside = b.at(handles, 8 * child), b.block
            status = call(b, "pthread_create", INT, handle, POINTER(None), b.function, job)
        started.append(b.phi(INT))
        started[-1].add_incoming(INT(1), before)
        started[-1].add_incoming(status, inside)
    again, work, done = (b.append_basic_block() for _ in range(3))
    b.branch(again)
    b.position_at_end(again)
    number = take(8)
    b.cbranch(b.less(number, tasks), work, done)
    b.position_at_end(work)
    b.call(task, [b.read(POINTER, job, 0), number, thread])
    b.branch(again)
    b.position_at_end(done)
    for child, status in enumerate(started):
        with b.if_then(b.icmp_signed("==", status, INT(0))):
            call(b, "pthread_join", INT, b.read(INDEX, handles, 8 * child), POINTER(None))
    b.ret(POINTER(None))
    return b.function


def _emit_handler(module: Any, worker: Any) -> None:
    b = Builder.define(module, "handler", [POINTER], POINTER)
    (frame,) = b.function.args
    job, extension = b.reserve(24), b.read(POINTER, frame, _FRAME_EXTENSION)
    with b.if_then(b.icmp_unsigned("!=", extension, POINTER(None))):
        kind = b.read(INT, extension, _EXTENSION_TYPE)
        with b.if_then(b.icmp_signed("==", kind, INT(_IS_METADATA))):
            metadata = b.read(POINTER, extension, _EXTENSION_METADATA)
            for i, value in enumerate([*_FFI_VERSION, 0]):  # the traits follow the version
                b.write(INT(value), metadata, _METADATA_VERSION + 4 * i)
            b.ret(POINTER(None))
    for i, value in enumerate([frame, INDEX(0), INDEX(0)]):
        b.write(value, job, 8 * i)
    b.call(worker, [job])
    b.ret(POINTER(None))


def _machine() -> Any:
    cpu, features = host()
    return llvm.Target.from_default_triple().create_target_machine(cpu, features, opt=2, jit=True)


def _register(source: str) -> str:
    name = "fluidshard_" + hashlib.sha256(repr((source, host())).encode()).hexdigest()[:32]
    if name not in _engines:
        code = _machine().emit_object(llvm.parse_assembly(source))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        handler = ctypes.cast(engine.get_function_address("handler"), ctypes.CFUNCTYPE(None))
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
        _engines[name] = engine
    return name
