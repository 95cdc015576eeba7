"""A stencil that carries a perturbation forwards, along with the values."""

from collections.abc import Collection
from dataclasses import replace

from fluidshard.stencil.calculus.slopes import Calculus, Term, varying
from fluidshard.stencil.graph import Ref, Stencil


def tangent(stencil: Stencil, scalars: Collection[int], count: int) -> Stencil:
    """It takes the blocks and then their tangents, and the `count` scalars and then theirs.

    Only some `scalars` have one. It gives the tangent of the first output block as a further
    block; or if there is none, the tangents of the sums after those.
    """
    c, found = Calculus(stencil), dict[int, Term]()
    graph = c.graph
    for n, (node, moves) in enumerate(zip(stencil.nodes, varying(stencil, scalars), strict=True)):
        if not moves:
            continue
        if node.op == "field":
            block, field = node.payload
            found[n] = Term(graph.insert(node._replace(payload=(stencil.blocks + block, field))))
        elif node.op == "scalar":
            found[n] = Term(graph.insert(node._replace(payload=count + node.payload)))
        elif node.op == "lookup":
            table = range(count + node.payload.start, count + node.payload.stop)
            found[n] = Term(graph.insert(node._replace(payload=table)))
        else:
            given = {
                i: c.converted(found[m]._replace(ref=c.shifted(found[m].ref, at)), node.dtype)
                for i, (m, at) in enumerate(node.operands)
                if m in found
            }
            found[n] = c.total(c.through(node.op, node.operands, Ref(n), *g) for g in given.items())

    def of(n: int) -> int:
        return graph.result(c.signed(found[n]) if n in found else c.number(0, Ref(n)))

    first = [i for i, (block, _) in enumerate(stencil.targets) if block == 0]
    derived = replace(
        stencil,
        outputs=(*stencil.outputs, *(of(stencil.outputs[i]) for i in first)),
        targets=(*stencil.targets, *((stencil.output_blocks, i) for i in first)),
        extras=(*stencil.extras, *(stencil.extras[i] for i in first)),
        sums=(*stencil.sums, *(() if first else map(of, stencil.sums))),
        blocks=2 * stencil.blocks,
        tables=(),
    )
    return derived.within(graph)
