"""The kernels' own exp, log, sin and the like, against the C library's."""

import math

import jax
import numpy as np
import pytest

from fluidshard.stencil.cpu.program import CpuProgram
from fluidshard.stencil.elementary import FUNCTIONS
from fluidshard.stencil.graph import Results
from fluidshard.stencil.passes import Box
from fluidshard.stencil.trace import trace

EXACT = {
    **{name: getattr(np, name, None) for name in FUNCTIONS},
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc")},
}
SPECIAL = [0, 1, -1, 2, -3, 0.5, 709.7, 710.4, -700, -800, 1e200, np.inf, -np.inf, np.nan]


def arguments(dtype):
    random, n = np.random.default_rng(0), 20_000
    signs = random.choice([-1, 1], n)
    parts = [random.uniform(-w, w, n) for w in (1, 4, 30, 700)]
    parts += [signs * 10 ** random.uniform(-30, 30, n), 1 + signs * 10 ** random.uniform(-15, 0, n)]
    x = np.concatenate([*parts, np.repeat(SPECIAL, len(SPECIAL))])
    y = np.concatenate([random.uniform(-3, 3, 6 * n), np.tile(SPECIAL, len(SPECIAL))])
    y[: 6 * n : 7] = y[: 6 * n : 7].round()
    with np.errstate(over="ignore"):
        return x.astype(dtype), y.astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_functions_are_good_to_a_few_units_in_the_last_place(dtype):
    def each(library, x, y):
        return [library(n)(*(x, y)[: 1 + (n in ("pow", "atan2"))]) for n in FUNCTIONS]

    def function(blocks, *_):
        return Results([each(lambda name: getattr(jax.lax, name), *blocks[0])])

    x, y = arguments(dtype)
    shape = (len(x), 1, 1)
    stencil = trace(function, blocks=[2], axes=[0], dtype=dtype)
    program = CpuProgram([stencil], shape, Box(), 1)

    @jax.jit
    def run(*fields):
        block = program.pack([field.reshape(shape) for field in fields])
        into, extent = [program.spare(block, len(FUNCTIONS))], jax.numpy.array(shape, np.int32)
        (made,), *_ = program.apply(stencil, [block], [], np.zeros(1), extent, into)
        return [program.unpack(made, i, shape).ravel() for i in range(len(FUNCTIONS))]

    with np.errstate(all="ignore"):
        exact = [e.astype(dtype) for e in each(EXACT.get, x.astype(float), y.astype(float))]
        for name, got, wanted in zip(FUNCTIONS, map(np.asarray, run(x, y)), exact, strict=True):
            ulps = 200 if name == "erfc" else 8
            near = abs(got - wanted) <= ulps * np.spacing(abs(wanted)) + 4 * np.finfo(dtype).tiny
            right = near | (got == wanted) | (np.isnan(got) & np.isnan(wanted))
            if name in ("sin", "cos", "tan"):
                right |= np.isfinite(x) & (abs(x) > 1e6)
            if name == "pow":
                right |= ~(np.isfinite(x) & np.isfinite(y))
            assert right.all(), (
                name,
                x[~right][:4],
                y[~right][:4],
                got[~right][:4],
                wanted[~right][:4],
            )
