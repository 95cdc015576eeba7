"""The derivative of each operation of a graph, as more of the graph."""

import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from fluidshard.stencil.elementary import FUNCTIONS
from fluidshard.stencil.graph import Node, Ref, Stencil, moved
from fluidshard.stencil.walker import Walker

_FLAT = {"floor", "ceil", "sign", "stop_gradient"}
BOOL = np.dtype(bool)


class Term(NamedTuple):
    """A value, or minus it. The sign rides along until a sum takes it for nothing."""

    ref: Ref
    minus: bool = False


def varying(stencil: Stencil, scalars: Collection[int]) -> list[bool]:
    """For each node, whether it has a derivative by the fields or by these scalars."""
    found: list[bool] = []
    for node in stencil.nodes:
        if node.op in ("scalar", "lookup"):
            found.append(any(i in scalars for i in entries(node)))
        else:
            moves = node.op == "field" or any(found[n] for n, _ in node.operands)
            found.append(moves and node.dtype.kind == "f" and node.op not in _FLAT)
    return found


def entries(node: Node) -> Sequence[int]:
    """The scalars that a node reads."""
    return [node.payload] if node.op == "scalar" else node.payload


class Calculus:
    """A stencil's graph, in which each node keeps its number, and the means to extend it."""

    def __init__(self, stencil: Stencil) -> None:
        self.walker = Walker()
        self.graph, self.nodes = self.walker.graph, self.walker.graph.nodes
        for node in stencil.nodes:
            self.graph.insert(node)

    def apply(self, op: str, *operands: Ref) -> Ref:
        return self.graph.apply(op, self.nodes[operands[-1].node].dtype, *operands)

    def test(self, op: str, *operands: Ref) -> Ref:
        return self.graph.apply(op, BOOL, *operands)

    def number(self, value: Any, like: Ref) -> Ref:
        return self.graph.constant(value, self.nodes[like.node].dtype)

    def shifted(self, ref: Ref, by: Sequence[int]) -> Ref:
        axes = self.nodes[ref.node].axes
        return Ref(ref.node, moved(ref.at, tuple(n * (a in axes) for a, n in enumerate(by))))

    def only(self, condition: Ref, term: Term) -> Term:
        zero = self.number(0, term.ref)
        return term._replace(ref=self.apply("select_n", condition, zero, term.ref))

    def converted(self, term: Term, dtype: np.dtype) -> Term:
        return term._replace(ref=self.graph.apply("convert_element_type", dtype, term.ref))

    def total(self, terms: Iterable[Term]) -> Term:
        def add(a: Term, b: Term) -> Term:
            if a.minus == b.minus:
                return Term(self.apply("add", a.ref, b.ref), a.minus)
            return Term(self.apply("sub", *((b.ref, a.ref) if a.minus else (a.ref, b.ref))))

        return functools.reduce(add, terms)

    def signed(self, term: Term) -> Ref:
        return self.apply("neg", term.ref) if term.minus else term.ref

    def through(self, op: str, x: Sequence[Ref], y: Ref, i: int, term: Term) -> Term:
        """`term` times the slope of `y = op(*x)` by operand `i`. It serves both directions.

        At a kink the slope is the mean of those on its two sides, and that of a root at 0 is 0.
        """
        t, minus = term
        zero, half, one = (self.number(value, y) for value in (0, 0.5, 1))
        match op:
            case "add" | "copy" | "convert_element_type":
                pass
            case "sub" | "neg":
                minus ^= i == len(x) - 1
            case "mul":
                t = self.apply("mul", t, x[1 - i])
            case "div":
                t = self.apply("mul", t, self.apply("div", one, x[1]))
                t, minus = (self.apply("mul", t, y), not minus) if i else (t, minus)
            case "select_n":
                t = self.apply("select_n", x[0], *((t, zero) if i == 1 else (zero, t)))
            case "min" | "max":
                tied = self.apply("select_n", self.test("eq", *x), one, half)
                share = self.apply("mul", t, tied)
                t = self.apply("select_n", self.test("eq", x[i], y), zero, share)
            case "abs":
                t = self.apply("mul", t, self.apply("sign", x[0]))
            case "sqrt":
                slope = self.only(self.test("gt", y, zero), Term(self.apply("div", half, y)))
                t = self.apply("mul", t, slope.ref)
            case _:
                assert op in (*FUNCTIONS, "rsqrt"), op
                jaxpr = _slope(op, self.nodes[y.node].dtype, len(x), i)
                (found,) = self.walker.walk(jaxpr, list(self.walker.number(x)))
                t = self.apply("mul", t, self.walker.refs[found.item()])
        return Term(t, minus)


@functools.cache
def _slope(op: str, dtype: np.dtype, operands: int, i: int) -> Any:
    """JAX's own rule for an elementary function."""
    scalars = [jax.ShapeDtypeStruct((), dtype)] * operands
    return jax.make_jaxpr(jax.grad(getattr(jax.lax, op), i))(*scalars)
