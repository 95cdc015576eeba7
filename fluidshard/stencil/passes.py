"""Which cells each value is needed in, and which values are computed together."""

from collections.abc import Iterable
from dataclasses import dataclass

from fluidshard.stencil.graph import HERE, Box, Ref, Stencil, Stored


def hull(boxes: Iterable[Box]) -> Box:
    lows, highs = zip(*boxes, strict=True)
    return Box(tuple(map(min, zip(*lows, strict=True))), tuple(map(max, zip(*highs, strict=True))))


def needs(stencil: Stencil, clipped: bool = False) -> list[Box]:
    """For each node, the cells in which it must be right; if `clipped`, and may not be zero."""
    wanted: list[set[Box]] = [set() for _ in stencil.nodes]
    for n, extra in zip(stencil.outputs, stencil.extras, strict=True):
        wanted[n].add(Box(HERE, extra))
    for n, *_ in stencil.reductions:
        wanted[n].add(Box())
    boxes = []
    for i, node in reversed(list(enumerate(stencil.nodes))):
        zero = clipped and isinstance(node.payload, Stored) and i not in stencil.outputs
        boxes.append(node.payload.support if zero else hull(wanted[i]))
        for n, at in node.operands:
            wanted[n].add(boxes[-1].shifted(at))
    return boxes[::-1]


def supports(stencil: Stencil) -> list[Box]:
    """What `needs` gives around the whole window, if that is less than around a part of it."""
    bounded = any(isinstance(node.payload, Stored) for node in stencil.nodes)
    return needs(stencil, clipped=True) if bounded else []


def reach(stencil: Stencil) -> dict[tuple[int, int], Box]:
    """The cells that are read of each field, by (block, index)."""
    pairs = zip(stencil.nodes, needs(stencil), strict=True)
    return {node.payload: box for node, box in pairs if node.op == "field"}


@dataclass(eq=False)
class Pass:
    """Values that are computed in one sweep over `box`, from fields and earlier passes."""

    body: list[int]
    reads: list[Ref]
    box: Box


def make_pass(stencil: Stencil, body: Iterable[int], boxes: list[Box]) -> Pass:
    nodes, members = stencil.nodes, set(body)
    operands = {ref for n in members for ref in nodes[n].operands if nodes[ref.node].from_field}
    reads = sorted(ref for ref in operands if ref.node not in members)
    return Pass(sorted(members), reads, hull(boxes[n] for n in members))


def split_into_passes(stencil: Stencil) -> list[Pass]:
    """Store what a neighbour reads; values of equal depth that share work share a pass.

    Values that depend on no field are cheap, and are left for each reader to recompute.
    """
    nodes, boxes = stencil.nodes, needs(stencil)
    computed = [node.from_field and node.op != "field" for node in nodes]
    stored = {n: node.payload for n, node in enumerate(nodes) if isinstance(node.payload, Stored)}
    depth: list[int] = []
    deepest: dict[int | None, int] = {}

    def ready(n: int) -> int:
        return deepest.get(stored[n].group, depth[n]) if n in stored else depth[n]

    for n, node in enumerate(nodes):
        steps = (
            ready(m) + (m in stored or (at != HERE and computed[m])) for m, at in node.operands
        )
        depth.append(max(steps, default=0))
        if n in stored and (mark := stored[n].group) is not None:
            deepest[mark] = max(depth[n], deepest.get(mark, 0))
    shifted = [n for node in nodes for n, at in node.operands if at != HERE and computed[n]]
    roots = {n: ready(n) for n in (*shifted, *stored)}
    results = (*stencil.outputs, *stencil.maxima, *stencil.sums)
    last = max(map(ready, results))
    roots = dict.fromkeys(results, last) | roots

    passes: list[Pass] = []
    done: set[int] = set()
    for level in range(last + 1):
        groups: list[set[int]] = []
        for root in sorted(n for n in roots if roots[n] == level and n not in done):
            body, pending = set(), [root]
            while pending:
                n = pending.pop()
                if computed[n] and n not in body and n not in done:
                    body.add(n)
                    pending += [ref.node for ref in nodes[n].operands]
            body = body.union(*(group for group in groups if group & body))
            groups = [group for group in groups if not group & body] + [body]
        passes += [make_pass(stencil, group, boxes) for group in groups]
        done.update(*groups)
    return passes
