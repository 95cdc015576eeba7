"""A stencil as a graph of pointwise operations, in which a roll is an offset on an edge."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

Offset = tuple[int, ...]
HERE: Offset = (0, 0, 0)
EVERY_AXIS = frozenset(range(3))
WITH_HALO = (-1, 0)  # as a stencil's `ghosts`: the valid cells and the whole halo


class Ref(NamedTuple):
    """The value of a node in the cell `at` away."""

    node: int
    at: Offset = HERE


class Node(NamedTuple):
    """One value per cell.

    The leaves, with their payloads, are `field` (block, index), `profile` (index), `scalar`
    (index) and `constant` (bytes). Other operations are named after the JAX primitive, except
    for `lookup`, which indexes a range of the scalars, and `opaque`: something local that the
    graph cannot express, with its name as payload.
    """

    op: str
    dtype: np.dtype
    operands: tuple[Ref, ...] = ()
    payload: Any = None
    axes: frozenset[int] = frozenset()  # along which the value changes
    from_field: bool = False

    @property
    def value(self) -> Any:
        """A constant's value. It is held as bytes so that 0.0 and -0.0 stay apart."""
        return np.frombuffer(self.payload, self.dtype)[0]


class Box(NamedTuple):
    """A region, as offsets of its two corners from those of the valid cells."""

    low: Offset = HERE
    high: Offset = HERE

    def shifted(self, by: Offset) -> "Box":
        return Box(moved(self.low, by), moved(self.high, by))


class Stored(NamedTuple):
    """The payload of a `copy` that ends a pass. Those of one group end theirs together."""

    group: int | None
    support: Box  # around the stencil's window, outside which the value is zero


def moved(at: Offset, by: Offset) -> Offset:
    return (at[0] + by[0], at[1] + by[1], at[2] + by[2])


class Results(NamedTuple):
    """What a stencil's function gives: blocks of arrays, and arrays to reduce over the cells."""

    blocks: Sequence[Any] = ()
    maxima: Any = ()
    sums: Any = ()


@dataclass(frozen=True, eq=False)
class Stencil:
    """A traced function of blocks of fields, per-axis profiles and scalars.

    Fields are of type `dtype`. Profiles, scalars and reductions are float64.
    """

    function: Callable[..., Any]
    nodes: tuple[Node, ...]  # each after its operands
    outputs: tuple[int, ...]
    targets: tuple[tuple[int, int], ...]  # the block and the field that each output goes to
    extras: tuple[Offset, ...]  # by how much each output extends past the last cell
    maxima: tuple[int, ...]
    sums: tuple[int, ...]
    blocks: int
    profiles: tuple[int, ...]  # the axis of each
    dtype: np.dtype
    ghosts: tuple[int, int] | None = None  # an axis and a side, if it fills that part of the halo
    tables: tuple[float, ...] = ()  # constants to look up, which follow the scalars

    @classmethod
    def untraced(cls, function: Any, name: str, profiles: Sequence[int], dtype: Any) -> "Stencil":
        """A function that has no graph, because of the operation `name`. XLA can still call it."""
        node = Node("opaque", np.dtype(dtype), payload=name)
        return cls(function, (node,), (), (), (), (), (), 0, tuple(profiles), node.dtype)

    @property
    def reductions(self) -> list[tuple[int, str, float]]:
        """Each reduced node, with its operation and the value to start from."""
        return [(n, "max", -np.inf) for n in self.maxima] + [(n, "add", 0.0) for n in self.sums]

    @property
    def output_blocks(self) -> int:
        return len({block for block, _ in self.targets})

    @property
    def opaque(self) -> list[str]:
        """The operations that only XLA can run."""
        return sorted({node.payload for node in self.nodes if node.op == "opaque"})

    def transposed(self, order: Sequence[int]) -> "Stencil":
        """The same stencil for arrays whose dimension `d` holds axis `order[d]`."""

        def turn(at: Offset) -> Offset:
            return tuple(at[axis] for axis in order)

        def payload(old: Any) -> Any:
            if not isinstance(old, Stored):
                return old
            return Stored(old.group, Box(*map(turn, old.support)))

        nodes = tuple(
            node._replace(
                operands=tuple(Ref(n, turn(at)) for n, at in node.operands),
                payload=payload(node.payload),
                axes=frozenset(map(order.index, node.axes)),
            )
            for node in self.nodes
        )
        extras, profiles = tuple(map(turn, self.extras)), tuple(map(order.index, self.profiles))
        ghosts = self.ghosts
        if ghosts and ghosts != WITH_HALO:
            ghosts = order.index(ghosts[0]), ghosts[1]
        return replace(self, nodes=nodes, extras=extras, profiles=profiles, ghosts=ghosts)

    def within(self, graph: "Graph") -> "Stencil":
        """With the nodes of `graph`, which its results refer to, that those depend on."""
        parts = self.outputs, self.maxima, self.sums
        live = {n for part in parts for n in part}
        for n in reversed(range(len(graph.nodes))):
            if n in live:
                live.update(ref.node for ref in graph.nodes[n].operands)
        place = {n: i for i, n in enumerate(sorted(live))}
        nodes = tuple(
            node._replace(operands=tuple(Ref(place[n], at) for n, at in node.operands))
            for node in (graph.nodes[n] for n in place)
        )
        outputs, maxima, sums = (tuple(place[n] for n in part) for part in parts)
        return replace(self, nodes=nodes, outputs=outputs, maxima=maxima, sums=sums)


_COMMUTATIVE = {"add", "mul", "and", "or", "xor", "eq", "ne"}
_FOLDS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "convert_element_type": np.asarray,
}


class Graph:
    """Collects nodes, merging repeats and making only rewrites that change no bit."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Node, int] = {}

    def insert(self, node: Node) -> Ref:
        if node not in self._known:
            self._known[node] = len(self.nodes)
            self.nodes.append(node)
        return Ref(self._known[node])

    def constant(self, value: Any, dtype: np.dtype) -> Ref:
        return self.insert(Node("constant", dtype, (), np.asarray(value).astype(dtype).tobytes()))

    def known(self, ref: Ref) -> Any:
        """The value of `ref` if it is a constant, else None."""
        node = self.nodes[ref.node]
        return node.value if node.op == "constant" else None

    def shift(self, ref: Ref, axis: int, cells: int) -> Ref:
        if axis not in self.nodes[ref.node].axes:
            return ref
        return Ref(ref.node, moved(ref.at, tuple(cells * (a == axis) for a in range(3))))

    def apply(self, op: str, dtype: np.dtype, *operands: Ref, payload: Hashable = None) -> Ref:
        if (simpler := self._simplify(op, dtype, operands)) is not None:
            return simpler
        if op in _COMMUTATIVE:
            operands = tuple(sorted(operands))
        sources = [self.nodes[ref.node] for ref in operands]
        axes = frozenset[int]().union(*(source.axes for source in sources))
        from_field = any(source.from_field for source in sources)
        return self.insert(Node(op, dtype, operands, payload, axes, from_field))

    def result(self, ref: Ref) -> int:
        """A node that computes `ref` in every cell, as outputs must."""
        node = self.nodes[ref.node]
        if ref.at == HERE and node.from_field and node.op != "field":
            return ref.node
        return self.insert(Node("copy", node.dtype, (ref,), None, EVERY_AXIS, True)).node

    def _simplify(self, op: str, dtype: np.dtype, operands: Sequence[Ref]) -> Ref | None:
        known = [self.known(ref) for ref in operands]
        if op in _FOLDS and all(value is not None for value in known):
            with np.errstate(all="ignore"):
                return self.constant(_FOLDS[op](*known), dtype)
        if op == "convert_element_type" and self.nodes[operands[0].node].dtype == dtype:
            return operands[0]
        if op == "select_n" and known[0] is not None:
            return operands[1 + int(known[0])]
        if op == "select_n" and len(set(operands[1:])) == 1:
            return operands[1]
        if op == "div" and _is_power_of_two(known[1]):
            return self.apply("mul", dtype, operands[0], self.constant(1 / known[1], dtype))
        if op == "mul" and (scaling := self._scaling(operands)):
            ref, factor = scaling
            inner = self.nodes[ref.node]
            if factor == 1:
                return ref
            if inner.op == "mul" and ref.at == HERE and (first := self._scaling(inner.operands)):
                return self.apply("mul", dtype, first[0], self.constant(first[1] * factor, dtype))
        return None

    def _scaling(self, factors: Sequence[Ref]) -> tuple[Ref, Any] | None:
        """The other factor and the constant, if one of two factors is a power of two."""
        for ref, other in (factors, factors[::-1]):
            if _is_power_of_two(self.known(ref)):
                return other, self.known(ref)
        return None


def _is_power_of_two(value: Any) -> bool:
    return isinstance(value, np.floating) and math.frexp(value)[0] == 0.5
