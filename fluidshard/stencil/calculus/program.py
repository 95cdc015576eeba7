"""A program whose methods JAX can differentiate, by way of derived stencils."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from fluidshard.stencil.calculus.adjoint import adjoint
from fluidshard.stencil.calculus.tangent import tangent
from fluidshard.stencil.graph import Results, Stencil
from fluidshard.stencil.passes import Box, reach
from fluidshard.stencil.program import Copy, Program, Send, window, with_tables
from fluidshard.stencil.xla import covered, in_window

_adjoint, _tangent = functools.lru_cache(128)(adjoint), functools.lru_cache(128)(tangent)
_WITH_FACES = Box(high=(1, 1, 1))


def instantiated(derivative: Any) -> Any:
    absent = isinstance(derivative, SymbolicZero)
    return jnp.zeros(derivative.shape, derivative.dtype) if absent else derivative


class Differentiable:
    """Stands in for `program` on a block of `extent` cells, under `jax.jvp` or `jax.vjp`.

    Of a stencil's results only the first block has a derivative, or the sums if there is none.
    Outside the halo a tangent or a cotangent is undefined, as a value is.

    Args:
        reverse: Whether it is for `jax.vjp`.
        scalars: Those that may vary.
        bounded: The axes along which the block has cells that are not valid.
    """

    def __init__(
        self,
        program: Program,
        reverse: bool,
        scalars: frozenset[int],
        bounded: tuple[int, ...],
        extent: jax.Array,
    ) -> None:
        self.program, self.reverse, self.scalars = program, reverse, scalars
        self.bounded, self.extent = bounded, extent
        self.handed: list[tuple[jax.Array, jax.Array]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.program, name)

    def copy(self, block: jax.Array, copies: tuple[Copy, ...], flags: jax.Array) -> jax.Array:
        def derivative(values: jax.Array, result: jax.Array) -> jax.Array:
            curved = any(op != "neg" for copy in copies for op in copy.change)
            return self.program.copy(
                values, copies, flags, result if curved else None, self.reverse
            )

        return self._edit(lambda block: self.program.copy(block, copies, flags), derivative, block)

    def relay(
        self, block: jax.Array, axis: int, ends: Any, depths: tuple[int, ...], send: Send
    ) -> jax.Array:
        program, (sources, targets) = self.program, ends

        def forwards(values: jax.Array, *_: Any) -> jax.Array:
            return program.relay(values, axis, ends, depths, send)

        def backwards(values: jax.Array, _: Any) -> jax.Array:
            slabs = list(program.cut(values, axis, jnp.maximum(targets, 0), depths))
            values = program.paste(values, axis, targets, list(map(jnp.zeros_like, slabs)))
            arrived = [jnp.where(at < 0, 0, slab) for at, slab in zip(targets, slabs, strict=True)]
            returned = jax.linear_transpose(lambda *each: list(send(*each)), *slabs)(arrived)
            for i, slab in enumerate(returned):  # in turn, since in a thin block they overlap
                (old,) = program.cut(values, axis, sources[i : i + 1], depths[i : i + 1])
                values = program.paste(values, axis, sources[i : i + 1], [old + slab])
            return values

        return self._edit(forwards, backwards if self.reverse else forwards, block)

    def views(
        self, blocks: Sequence[jax.Array], profiles: Sequence[jax.Array], axes: Sequence[int]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        blocks, profiles = self.program.views(blocks, profiles, axes)
        return [self._tidied(block, [_WITH_FACES] * len(block)) for block in blocks], profiles

    def block_of(self, fields: Sequence[jax.Array]) -> jax.Array:
        low, high = np.array(self.program.reach, np.int32)
        inside = covered(self.program.frame, low, self.extent + high - low)
        return self.program.block_of([jnp.where(inside, field, 0) for field in fields])

    def apply(
        self,
        stencil: Stencil,
        blocks: Sequence[jax.Array],
        profiles: Sequence[jax.Array],
        scalars: jax.Array,
        extent: jax.Array,
        into: Sequence[jax.Array] = (),
    ) -> Results:
        program: Any = self.program
        if stencil.opaque:
            views, along = program.views(blocks, profiles, stencil.profiles)
            if self.bounded:
                read, ghosts = reach(stencil), program.reach if stencil.ghosts else Box()
                boxes = (
                    [read.get((b, i), Box()) for i in range(len(v))] for b, v in enumerate(views)
                )
                views = [self._tidied(*pair, ghosts) for pair in zip(views, boxes, strict=True)]
            found = stencil.function(views, along, scalars)
            made, maxima, sums = in_window(self, stencil, program.reach, found, extent, into)  # type: ignore[arg-type]
        elif not (stencil.outputs or stencil.sums):
            fixed = lax.stop_gradient((blocks, profiles, scalars))
            made, maxima, sums = program.apply(stencil, *fixed, extent)
        else:
            rule = self._with_adjoint if self.reverse else self._with_tangent
            made, maxima, sums = rule(stencil, profiles, extent)(list(blocks), scalars, list(into))
        made = [*made[:1], *lax.stop_gradient(made[1:])]
        return Results(made, lax.stop_gradient(maxima), lax.stop_gradient(sums) if made else sums)

    def _with_tangent(self, stencil: Stencil, profiles: Any, extent: jax.Array) -> Any:
        @jax.custom_jvp
        def run(blocks: Any, scalars: jax.Array, into: Any) -> Results:
            return self.program.apply(stencil, blocks, profiles, scalars, extent, into)

        @run.defjvp
        def _(primals: Any, tangents: Any) -> tuple[Results, Results]:
            (blocks, scalars, into), (moving, rates, lent) = primals, tangents
            scalars, count = with_tables(stencil, scalars), stencil.output_blocks
            made, maxima, sums = self.program.apply(
                _tangent(stencil, self.scalars, len(scalars)),
                [*blocks, *moving],
                profiles,
                jnp.append(scalars, rates),
                extent,
                [*into, *lent[:1]],
            )
            values = Results(made[:count], maxima, sums[: len(stencil.sums)])
            zeros = jax.tree.map(jnp.zeros_like, values)
            if count:
                return values, zeros._replace(blocks=[made[-1], *zeros.blocks[1:]])
            return values, zeros._replace(sums=sums[len(stencil.sums) :])

        return run

    def _with_adjoint(self, stencil: Stencil, profiles: Any, extent: jax.Array) -> Any:
        """The first block is handed on to whatever reads it next. Its cotangent then comes back
        through this kernel, which adds it on the way, where XLA would take a pass of its own."""
        program = self.program
        start, count = window(stencil, program.reach, extent)

        @jax.custom_vjp
        def run(blocks: Any, scalars: jax.Array, into: Any) -> tuple[Results, jax.Array]:
            return program.apply(stencil, blocks, profiles, scalars, extent, into), blocks[0]

        def forwards(*wrapped: Any) -> Any:
            given = custom_vjp_primal_tree_values(wrapped)
            return run(*given), given[:2]

        def backwards(kept: Any, given: tuple[Results, Any]) -> Any:
            (blocks, scalars), (results, later) = kept, given
            seeds, totals = jax.tree.map(instantiated, (list(results.blocks[:1]), results.sums))
            values, sizes = with_tables(stencil, scalars), tuple(map(len, blocks))
            adds = not isinstance(later, SymbolicZero)
            derived = _adjoint(
                stencil, self.scalars, len(values), sizes, self.bounded, program.reach, adds
            )
            corners = jnp.where(count.min() > 0, jnp.append(start, start + count), np.nan)
            into, like = [], (*seeds, *[later] * adds, *blocks)[0]
            for block in derived.blocks:
                into.append(like := program.spare(like, sizes[block]))
            made, _, sums = program.apply(
                derived.stencil,
                [*blocks, *seeds, *[later] * adds],
                [*profiles, *(jnp.asarray(program.positions(a), float) for a in self.bounded)],
                jnp.concatenate([values, corners, totals]),
                self.extent,
                into,
            )
            lent: list[Any] = [None] * stencil.output_blocks
            if stencil.ghosts:  # it leaves the other cells as they were
                written = covered(program.frame, start, count).transpose(program.frame.order)
                lent[0] = jnp.where(written, 0, seeds[0])
            found = dict(zip(derived.blocks, made, strict=True))
            rates = jnp.zeros_like(scalars).at[np.array(derived.scalars, np.int32)].add(sums)
            return [found.get(i) for i in range(len(blocks))], rates, lent

        def handing_on(blocks: Any, *rest: Any) -> Results:
            results, first = run(list(map(self._latest, blocks)), *rest)
            self.handed.append((blocks[0], first))
            return results

        run.defvjp(forwards, backwards, symbolic_zeros=True)
        return handing_on

    def _latest(self, block: jax.Array) -> jax.Array:
        return next((new for old, new in reversed(self.handed) if old is block), block)

    def _edit(self, change: Callable[..., Any], derivative: Any, block: jax.Array) -> jax.Array:
        """`derivative(values, result)` is that of `change` in this program's direction."""
        rule: Any
        if self.reverse:
            rule = jax.custom_vjp(change)
            rule.defvjp(lambda x: (change(x),) * 2, lambda y, given: (derivative(given, y),))
        else:
            rule = jax.custom_jvp(change)
            rule.defjvps(lambda given, y, _: derivative(given, y))
        changed: jax.Array = rule(self._latest(block))
        return changed

    def _tidied(self, view: jax.Array, boxes: Sequence[Box], more: Box = Box()) -> jax.Array:  # noqa: B008
        """Outside its box each field goes on unchanged. A NaN there would spoil every sum."""
        frame, fields = self.program.frame, []
        for field, box in zip(view, boxes, strict=True):
            low, high = np.add(box, more).astype(np.int32)
            filler = lax.stop_gradient(field)
            for axis in self.bounded:
                size, origin = frame.size[axis], frame.origin[axis]
                first = min(low[axis], self.program.reach.low[axis])
                cells = (np.arange(size) - origin - first) % size + first
                cells = jnp.clip(cells, low[axis], self.extent[axis] + high[axis] - 1)
                filler = filler.take((cells + origin) % size, axis, mode="clip")
            fields.append(jnp.where(covered(frame, low, self.extent + high - low), field, filler))
        return jnp.stack(fields)
