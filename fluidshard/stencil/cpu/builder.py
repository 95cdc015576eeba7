"""Conveniences for writing LLVM code, and turning it into machine code for this processor."""

import functools
import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from fluidshard import cache

_log = logging.getLogger(__name__)
POINTER, INDEX, INT, BYTE, VOID = ir.PointerType(), *map(ir.IntType, (64, 32, 8)), ir.VoidType()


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

    @contextmanager
    def forever(self) -> Iterator[Any]:
        """A loop that only a return leaves. It gives the block to branch to, to start over."""
        top = self.append_basic_block()
        self.branch(top)
        self.position_at_end(top)
        yield top
        self.branch(top)


def index(value: Any) -> Any:
    return value if isinstance(value, ir.Value) else INDEX(int(value))


@functools.cache
def host() -> tuple[str, str]:
    """This processor's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def vector_bytes() -> int:
    features = host()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def _machine() -> Any:
    cpu, features = host()
    return llvm.Target.from_default_triple().create_target_machine(cpu, features, opt=2, jit=True)


def fingerprint(source: str) -> str:
    """A name for what a module compiles to here."""
    return hashlib.sha256(repr((source, host(), llvm.llvm_version_info)).encode()).hexdigest()[:32]


def load(source: str, entry: str) -> int:
    """Compile a module unless that has been done, and return the address of a function in it."""
    key = fingerprint(source)
    if (code := cache.read(key)) is None:
        _log.info("compiling kernel %s", key)
        cache.write(key, code := _machine().emit_object(llvm.parse_assembly(source)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address: int = engine.get_function_address(entry)
    engine.detach()  # the code may be running in some thread until the process ends
    return address
