"""Telling JAX how to differentiate a march, in both directions, and how to batch it.

The tangent of a march is one linear primitive, whose transpose is the adjoint march.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from fluidshard.gradients.sweeps import sweeps
from fluidshard.start import Start
from fluidshard.state import traced
from fluidshard.stencil.calculus.program import instantiated
from fluidshard.stepper import Stepper

_linear = Primitive("linearised_march")
_linear.multiple_results = True


def one_by_one(function: Callable[..., Any]) -> Any:
    """`function` under `jit`. Under `vmap` the members take turns, each with its own steps."""
    rule = jax.custom_jvp(jax.jit(jax.custom_batching.sequential_vmap(function)))
    rule.defjvp(_refuse)
    return rule


def differentiable(march: Callable[[Start], Start], stepper: Stepper, checkpoints: int) -> Any:
    rule = jax.custom_jvp(march)

    def with_tangent(primals: tuple[Start], tangents: tuple[Start]) -> tuple[Start, Start]:
        (start,), (moving,) = primals, tangents
        flags = [not isinstance(t, SymbolicZero) for t in jax.tree.leaves(moving.numbers)]
        engine = sweeps(stepper, tuple(flags))
        end = rule(start)
        # Outside jit it is known whether any step took care, and so needs its kernels.
        care = traced(end.clock.mended) or bool(end.clock.mended >= 0)
        fixed, structure = jax.tree.flatten((start, end.clock, engine.stepper.place))
        given, varied = jax.tree.flatten(jax.tree.map(instantiated, engine.varied(moving)))
        forwards, backwards = (
            functools.partial(_flat, _compiled(sweep, care, *more), structure, varied)
            for sweep, *more in ((engine.tangent,), (engine.adjoint, checkpoints))
        )
        found = _linear.bind(*fixed, *given, forwards=forwards, back=backwards, fixed=len(fixed))
        still = jax.tree.map(lambda x: zero_from_primal(x, symbolic_zeros=True), end)
        return end, engine.holding(still, jax.tree.unflatten(varied, found)._replace(numbers=None))

    rule.defjvp(with_tangent, symbolic_zeros=True)
    return rule


@functools.lru_cache(maxsize=64)
def _compiled(sweep: Any, *options: Any) -> Any:
    return one_by_one(functools.partial(sweep, *options))


def _flat(sweep: Any, structure: Any, varied: Any, fixed: Any, given: Any) -> list[Any]:
    found = sweep(*jax.tree.unflatten(structure, fixed), jax.tree.unflatten(varied, given))
    # With many operations queued behind a long one, XLA's CPU devices can wait for each other.
    return jax.tree.leaves(found if traced(found) else jax.block_until_ready(found))


def _refuse(*_: Any, **__: Any) -> Any:
    raise NotImplementedError(
        "evolve has first derivatives only; take differences of gradients for second ones"
    )


def _apply(*operands: Any, forwards: Any, back: Any, fixed: int) -> Any:
    return forwards(operands[:fixed], operands[fixed:])


def _transpose(given: Sequence[Any], *operands: Any, forwards: Any, back: Any, fixed: int) -> Any:
    found = back(operands[:fixed], [ad.instantiate_zeros(value) for value in given])
    pairs = zip(operands[fixed:], found, strict=True)
    return [None] * fixed + [value if ad.is_undefined_primal(x) else None for x, value in pairs]


def _batch(operands: Any, axes: Any, *, forwards: Any, back: Any, fixed: int) -> Any:
    size = next(x.shape[a] for x, a in zip(operands, axes, strict=True) if a is not None)
    pairs = zip(operands[fixed:], axes[fixed:], strict=True)
    given = [batching.bdim_at_front(x, axis, size) for x, axis in pairs]
    forwards, back = (jax.vmap(f, (tuple(axes[:fixed]), 0)) for f in (forwards, back))
    found = _linear.bind(*operands[:fixed], *given, forwards=forwards, back=back, fixed=fixed)
    return found, [0] * len(found)


_linear.def_impl(_apply)
_linear.def_abstract_eval(
    lambda *operands, fixed, **_: [x.update(weak_type=False) for x in operands[fixed:]]
)
mlir.register_lowering(_linear, mlir.lower_fun(_apply))
ad.primitive_jvps[_linear] = _refuse
ad.primitive_transposes[_linear] = _transpose
batching.primitive_batchers[_linear] = _batch
