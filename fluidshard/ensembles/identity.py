"""Recognising a job in another process, or in a later submission, by what it is made of.

A pickle would not do: it names a function without its code, refuses a lambda, and differs from
process to process for a set.
"""

import contextlib
import copyreg
import dis
import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from fluidshard.ensembles.packing import off_device
from fluidshard.parallel import Backend

_WRAPPERS = ("PjitFunction", "_lru_cache_wrapper")  # from jax.jit and functools.cache
_INSTALLED = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def fingerprint(value: Any, surroundings: bool = True) -> str:
    """Equal for equal values. Installed packages count by name, and the user's code by content.

    With `surroundings`, so do the variables that a function takes from outside itself.
    """
    seen: dict[int, tuple[int, Any]] = {}  # holds each object, lest its id be used again

    def digest(value: Any) -> bytes:
        if isinstance(value, np.generic):  # 0.5 is the same case from a list or from np.linspace
            plain = type(value) in (np.float64, np.int64, np.str_)
            value = value.item() if plain else np.asarray(value)
        kind = type(value)
        if value is None or kind in (bool, int, float, complex, str, bytes):
            parts = [repr(value).encode()]
        elif kind is np.ndarray:
            data = digest(value.tolist()) if value.dtype.hasobject else value.tobytes()
            parts = [repr((value.dtype, value.shape)).encode(), data]
        elif kind in (list, tuple):
            parts = [*map(digest, value)]
        elif kind in (dict, MappingProxyType):
            parts = [*map(digest, value.items())]
        elif kind in (set, frozenset):
            parts = sorted(map(digest, value))
        elif id(value) in seen:
            parts = [b"again %d" % seen[id(value)][0]]
        else:
            seen[id(value)] = len(seen), value
            parts = [digest(_contents(value, surroundings))]
        return hashlib.sha256(b"\0".join([kind.__name__.encode(), *parts])).digest()

    return digest(value).hex()


def _contents(value: Any, surroundings: bool) -> Any:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, Backend):
        return None
    if isinstance(value, CodeType):
        signature = value.co_varnames, value.co_argcount, value.co_kwonlyargcount, value.co_flags
        return value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, signature
    if callable(value) and (name := _installed_name(value)):
        return name
    if isinstance(value, FunctionType):
        outside = [*_surroundings(value)] if surroundings else None
        return value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), outside
    if isinstance(value, type):
        own = [] if _installed(value.__module__) else vars(value).items()
        members = {n: v for n, v in own if callable(v) or not n.startswith(("__", "_abc_"))}
        return value.__qualname__, value.__bases__, members
    if isinstance(value, property):
        return value.fget
    if isinstance(value, functools.cached_property):
        return value.func
    if isinstance(value, staticmethod | classmethod) or type(value).__name__ in _WRAPPERS:
        return value.__wrapped__
    if (recipe := off_device(value)) is None:
        reduce = copyreg.dispatch_table.get(type(value))
        recipe = reduce(value) if reduce else value.__reduce_ex__(4)
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _surroundings(function: FunctionType) -> Iterator[Any]:
    """Its closure and, in the user's own code, the globals that it reads."""
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            values.append(cell.cell_contents)
    if _installed(function.__globals__.get("__name__") or ""):
        yield from values
        return
    steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
    read = sorted({s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
    names = sorted({s.argval for s in steps if s.opcode in dis.hasname})
    values += [function.__globals__.get(name) for name in read]
    opened = set()
    for value in values:  # which grows by what may be read from the user's own modules
        yield value
        if isinstance(value, ModuleType) and not _installed(value.__name__) and value not in opened:
            opened.add(value)
            values += [vars(value).get(name) for name in names]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _installed_name(value: Any) -> tuple[str, str] | None:
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
    found = _installed(module) and getattr(sys.modules.get(module), name, None) is value
    return (module, name) if found else None


def _installed(module: str) -> bool:
    package = module.partition(".")[0]
    # A submodule in C has no file, and neither has a namespace package.
    files = (getattr(sys.modules.get(name), "__file__", None) or "" for name in (module, package))
    return package in ("fluidshard", *sys.builtin_module_names) or (
        package != "__main__" and any(file.startswith(_INSTALLED) for file in files)
    )
