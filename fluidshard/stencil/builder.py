"""Conveniences for writing LLVM code."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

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

    def merged(self, values: Sequence[Any], blocks: Sequence[Any]) -> Any:
        """The value of whichever block led here."""
        result = self.phi(values[0].type)
        for pair in zip(values, blocks, strict=True):
            result.add_incoming(*pair)
        return result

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
