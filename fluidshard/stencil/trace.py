"""From a function written with `jnp.roll` to its stencil."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from fluidshard.stencil.arithmetic import DOUBLE
from fluidshard.stencil.graph import EVERY_AXIS, HERE, Node, Offset, Stencil
from fluidshard.stencil.walker import PROBE, Walker, whole


def trace(
    function: Callable[..., Any],
    *,
    blocks: Sequence[int],
    axes: Sequence[int],
    dtype: Any,
    profiles: Sequence[int] = (),
    scalars: int = 0,
    extras: Sequence[Offset] = (),
    ghosts: tuple[int, int] | None = None,
) -> Stencil:
    """Trace `function(blocks, profiles, scalars) -> Results`.

    Each block is an array `[field, x, y, z]` of as many fields as `blocks` says, and only `axes`
    are longer than one. Each profile varies along one axis, and `scalars` is a vector. `extras`
    are those of the first outputs.
    """
    dtype = np.dtype(dtype)
    shape = [PROBE[axis] if axis in axes else 1 for axis in range(3)]
    walker = Walker(scalars)

    def leaves(nodes: list[Node], *shape: int) -> np.ndarray:
        return walker.number([walker.graph.insert(node) for node in nodes]).reshape(shape)

    inputs = [
        leaves([Node("field", dtype, (), (b, i), EVERY_AXIS, True) for i in range(n)], n, 1, 1, 1)
        for b, n in enumerate(blocks)
    ]
    inputs += [
        leaves([Node("profile", DOUBLE, (), i, frozenset([axis]))], 1, 1, 1)
        for i, axis in enumerate(profiles)
    ]
    inputs.append(leaves([Node("scalar", DOUBLE, (), i) for i in range(scalars)], scalars))
    spec = functools.partial(jax.ShapeDtypeStruct, dtype=DOUBLE)
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(
        [spec((n, *shape), dtype=dtype) for n in blocks],
        [spec([n if a == axis else 1 for a, n in enumerate(shape)]) for axis in profiles],
        spec((scalars,)),
    )
    graph = walker.graph
    results = [walker.refs[whole(r).item()] for r in walker.walk(jaxpr, inputs)]
    targets = [(b, i) for b, block in enumerate(shapes.blocks) for i in range(len(block))]
    count, maxima = len(targets), len(shapes.maxima)
    roots = [
        graph.result(graph.apply("convert_element_type", dtype if i < count else DOUBLE, ref))
        for i, ref in enumerate(results)
    ]
    return Stencil(
        function,
        nodes=(),
        outputs=tuple(roots[:count]),
        targets=tuple(targets),
        extras=(*extras, *[HERE] * count)[:count],
        maxima=tuple(roots[count : count + maxima]),
        sums=tuple(roots[count + maxima :]),
        blocks=len(blocks),
        profiles=tuple(profiles),
        dtype=dtype,
        ghosts=ghosts,
        tables=tuple(walker.tables),
    ).within(graph)
