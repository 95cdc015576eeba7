"""Turning LLVM code into machine code for this processor."""

import functools
import hashlib
import logging
from typing import Any

import llvmlite.binding as llvm

from fluidshard import cache

_log = logging.getLogger(__name__)


@functools.cache
def host() -> tuple[str, str]:
    """This processor's name and features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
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
