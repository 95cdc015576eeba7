"""The stencil layer against plain `jnp.roll`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu_host import as_card
from hypothesis import given, settings
from hypothesis import strategies as st

from fluidshard.stencil.cpu import program as cpu
from fluidshard.stencil.gpu import schedule
from fluidshard.stencil.gpu.program import GpuProgram
from fluidshard.stencil.graph import Results
from fluidshard.stencil.passes import Box, hull, reach
from fluidshard.stencil.program import Copy
from fluidshard.stencil.trace import trace
from fluidshard.stencil.walker import NotLocalError
from fluidshard.stencil.xla import XlaProgram

FIELDS = 3
OPERATIONS = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    jnp.minimum,
    jnp.maximum,
    lambda a, b: a / (1 + b * b),
    lambda a, b: jnp.sqrt(jnp.abs(a)) - b,
    lambda a, b: jnp.where(jnp.roll(a > b, 1, -1) | (a == b), a, -b),
]
offsets = st.tuples(*[st.sampled_from([0, 0, 0, 1, -1, 2])] * 3)
operands = st.tuples(st.integers(0, 7), offsets)
recipes = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), operands, operands), min_size=2, max_size=9
)
shapes = st.tuples(*[st.sampled_from([1, 2, 3, 7, 16, 21, 37])] * 3).filter(lambda s: max(s) > 1)


def from_recipe(recipe):
    def function(blocks, profiles, scalars):
        first, last = (p.astype(blocks[0].dtype) for p in (profiles[0] * scalars[0], profiles[-1]))
        # Left to broadcast, a divisor would be inverted by XLA, and the last bit would differ.
        values = [jnp.broadcast_to(first, blocks[0][0].shape), *blocks[0], blocks[0][0] * last]
        for operation, *pair in recipe:
            args = [jnp.roll(values[-1 - i % len(values)], at, (0, 1, 2)) for i, at in pair]
            values.append(operation(*args))
        whole = jnp.floor(jnp.minimum(jnp.abs(values[-2]), 100) * blocks[0][0] * 8)  # sums exactly
        return Results([values[-FIELDS:-1], values[-1:]], [values[-1]], [whole])

    return function


def check(function, shape, make, dtype=np.float64, spare=(0, 0, 0), tolerance=0.0):
    """Run `function` on a periodic grid through a program, and one operation at a time."""
    axes = [axis for axis in range(3) if shape[axis] > 1]
    stencil = trace(function, blocks=[FIELDS], axes=axes, dtype=dtype, profiles=axes, scalars=1)
    halo = hull([Box(), *reach(stencil).values()])
    capacity = [n + s * (n > 1) for n, s in zip(shape, spare, strict=True)]
    program = make(stencil, capacity, halo)
    random = np.random.default_rng(0)
    block = random.uniform(0.1, 0.9, (FIELDS, *shape)).astype(dtype)
    profiles = [random.normal(size=shape[axis]) for axis in axes]
    scalars = np.array([0.7])
    copies = tuple(
        Copy(field, axis, ghost, ghost % n, (), 0)
        for axis, n in enumerate(shape)
        for field in range(FIELDS)
        for ghost in [*range(halo.low[axis], 0), *range(n, n + halo.high[axis])]
    )

    @jax.jit
    def run(block):
        packed = program.copy(program.pack(list(block)), copies, np.ones(1, np.int32))
        wide = [p[program.positions(a) % len(p)] for a, p in zip(axes, profiles, strict=True)]
        extent = jnp.array(shape, np.int32)
        into = [program.spare(packed, len(outputs)) for outputs in wanted.blocks]
        made, maxima, sums = program.apply(stencil, [packed], wide, scalars, extent, into)
        fields = [program.unpack(out, i, shape) for out in made for i in range(len(out))]
        return [*fields, *maxima, *sums]

    shaped = [
        p.reshape([-1 if a == axis else 1 for a in range(3)])
        for axis, p in zip(axes, profiles, strict=True)
    ]
    wanted = function([jnp.asarray(block)], [jnp.asarray(p) for p in shaped], scalars)
    reduced = [*(r.max() for r in wanted.maxima), *(r.sum(dtype=float) for r in wanted.sums)]
    for got, want in zip(run(block), jax.tree.leaves((wanted.blocks, reduced)), strict=True):
        np.testing.assert_allclose(got, np.broadcast_to(want, got.shape), tolerance, tolerance)


def fused(lanes=None, threads=1):
    return lambda stencil, capacity, halo: cpu.CpuProgram([stencil], capacity, halo, threads, lanes)


def xla(stencil, capacity, halo):
    size = np.add(capacity, np.subtract(halo.high, halo.low)).tolist()
    return XlaProgram([stencil], size, halo, "cpu")


@pytest.mark.parametrize(
    ("lanes", "dtype"),
    [
        pytest.param(2, "float64", marks=pytest.mark.slow),
        (4, "float64"),
        (8, "float64"),
        pytest.param(4, "float32", marks=pytest.mark.slow),
        pytest.param(8, "float32", marks=pytest.mark.slow),
        (16, "float32"),
    ],
)
@settings(max_examples=7)
@given(recipes, shapes, st.tuples(*[st.integers(0, 5)] * 3), st.integers(1, 3), st.booleans())
def test_random_stencils_have_the_bits_of_plain_rolls(
    lanes, dtype, recipe, shape, spare, threads, tiny
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "_WORK_PER_THREAD", 1)
        patch.setattr(cpu, "_VALUES_PER_THREAD", 1)
        if tiny:  # many tiles along every axis
            patch.setattr(cpu, "_CACHE_BYTES", 1)
            patch.setattr(cpu, "_ROW_BYTES", 64)
        check(from_recipe(recipe), shape, fused(lanes, threads), np.dtype(dtype), spare)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@settings(max_examples=10)
@given(recipes, shapes, st.tuples(*[st.integers(0, 5)] * 3), st.sampled_from([0, 2, 100]))
def test_random_stencils_through_the_gpu_schedule(dtype, recipe, shape, spare, costly):
    with pytest.MonkeyPatch.context() as patch, as_card():
        for name, value in (("_COSTLY", costly), ("_SLAB", 1), ("_BAND", 1)):
            patch.setattr(schedule, name, value)
        check(from_recipe(recipe), shape, lambda s, *rest: GpuProgram([s], *rest), dtype, spare)


@settings(max_examples=4)
@given(recipes, shapes)
def test_random_stencils_through_xla(recipe, shape):
    check(from_recipe(recipe), shape, xla, spare=(1, 0, 2), tolerance=1e-12)


def vector_idioms(v):
    a, b, c = v
    return [
        (v**2).sum(0) + v.max(0) * v[::-1].prod(0) + jnp.linalg.norm(v, axis=0),
        jnp.cross(v, jnp.roll(v, 1, -1), axis=0)[1]
        + jnp.einsum("i...,i...->...", v, v[np.array([1, 2, 0])]),
        v.at[0].add(b).at[1].set(c).mean(0)
        + jnp.tensordot(np.arange(9.0).reshape(3, 3), v, 1)[2]
        + a**-2,
    ]


def mathematics(v):
    a, b, c = v
    return [
        jnp.exp(a) + jnp.log(b) * a**b + jnp.tanh(c) + jnp.arctan2(a, b) + jax.nn.sigmoid(c),
        jnp.sign(a - b) + jnp.floor(5 * c) + jax.lax.rsqrt(a) + jnp.clip(a, b, c) + jnp.isfinite(a),
        jax.lax.fori_loop(0, 3, lambda i, x: 0.5 * (x + a / x) + i, b)
        + jax.lax.cond(True, lambda: a, lambda: b)
        + (a > b).astype(int) * c.astype(np.float32),
    ]


@pytest.mark.parametrize("make", [fused(), xla], ids=["fused", "xla"])
@pytest.mark.parametrize("idioms", [vector_idioms, mathematics])
def test_what_users_write_is_seen_through(idioms, make):
    def function(blocks, *_):
        return Results([idioms(blocks[0])])

    assert not trace(function, blocks=[3], axes=[0, 1, 2], dtype=float).opaque
    check(function, (5, 4, 9), make, tolerance=1e-13)


def test_local_operations_without_a_node_are_named_and_run_by_xla():
    def function(blocks, *_):
        a, b, c = blocks[0]
        table = jnp.array([1.0, 5.0, 2.0])[(3 * jnp.roll(a, 1, 0)).astype(int)]
        return Results([[table, jax.lax.lgamma(b), jnp.sort(blocks[0], 0)[1] + c]])

    assert trace(function, blocks=[3], axes=[0], dtype=float).opaque == ["lgamma", "sort"]
    check(function, (9, 1, 1), xla, tolerance=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        lambda q: q - q.mean(),
        lambda q: q / q.max(0),
        lambda q: jnp.cumsum(q, 0),
        lambda q: q[::-1],
        lambda q: q - q[0],
        lambda q: q.at[0].set(0),
        lambda q: jnp.pad(q[1:], ((0, 1), (0, 0), (0, 0))),
        lambda q: jnp.fft.fft(q, axis=0).real,
        lambda q: jnp.roll(q, 1),
        lambda q: q + jnp.arange(len(q))[:, None, None],
        lambda q: jax.lax.fori_loop(0, 100, lambda _, x: jnp.roll(x, 1, 0), q),
        lambda q: jax.lax.while_loop(lambda x: (x < 1).any(), lambda x: 2 * x, q),
    ],
)
def test_what_is_not_local_is_refused(function):
    with pytest.raises(NotLocalError, match=r"jnp\.roll"):
        trace(
            lambda blocks, *_: Results([[function(blocks[0][0])]]),
            blocks=[1],
            axes=[0, 1],
            dtype=float,
        )


def test_reach_follows_the_rolls():
    def function(blocks, *_):
        a, b = blocks[0]
        return Results([[jnp.roll(jnp.roll(a, 2, 0) * b, -1, 2) + a]])

    read = reach(trace(function, blocks=[2], axes=[0, 1, 2], dtype=float))
    assert read == {(0, 0): Box((-2, 0, 0), (0, 0, 1)), (0, 1): Box((0, 0, 1), (0, 0, 1))}
