"""Runs `CASE:BACKEND` arguments, and compares each solve with NumPy's or with one device's."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from parallel_cases import Alone

import fluidshard as fs
from fluidshard.domain import Domain
from fluidshard.fourier import Fourier

CASES = {  # cells, isolated, dtype
    "line": ((43,), False, "float64"),
    "rod": ((1, 41), True, "float64"),
    "plane": ((17, 13), False, "float32"),
    "disc": ((19, 1, 14), True, "float64"),
    "torus": ((11, 7, 6), False, "float64"),
    "cloud": ((7, 11, 5), True, "float64"),
    "layer": ((8, 7, 9), (False, True, False), "float64"),
    "cube": ((16, 16, 16), False, "float64"),
}


def solver(grid, backend=None):
    backend = backend or Alone()
    return Fourier(Domain(grid, backend, backend.layout(grid.shape, (True,) * 3), frozenset()))


def distributed(fourier, whole):
    """With NaN past each block's cells."""
    layout, pieces = fourier.layout, []
    for block in fourier.domain.blocks:
        pieces.append(np.full(layout.capacity, np.nan, whole.dtype))
        layout.trim(block, pieces[-1], (0, 0, 0))[...] = whole[np.ix_(*layout.box(block))]
    return fourier.backend.assemble(layout, pieces)


def gathered(fourier, array):
    mine = map(np.asarray, fourier.backend.pieces(fourier.layout, array))
    return fourier.layout.join(fourier.domain.collect(mine), (0, 0, 0), np)


def mapped(fourier, function):
    """`function(common, block, tables)`, as one of a distributed array."""
    backend, layout = fourier.backend, fourier.layout

    def on_all(common, array, tables):
        own = backend.to_stepping(layout, array), tables
        _, result = backend.map(layout, lambda c, o: (None, function(c, *o)))(common, own)
        return backend.from_stepping(layout, result, (0, 0, 0))

    return jax.jit(on_all)


def potential(fourier, source, isolated):
    solve = mapped(fourier, lambda _, block, tables: fourier.poisson(block, isolated, tables))
    tables = fourier.tables(isolated, source.dtype)
    return gathered(fourier, solve(None, distributed(fourier, source), tables))


def multiplier(kx, ky, kz):
    """It has no symmetry, so the Nyquist modes and the mirror images have to be right."""
    return 1 + 1j * (kx + 0.5 * ky * kz) / 20 + 0.01 * kx * ky - 0.02 * kz


def convolved(grid, field):
    spacing = (*grid.spacing, 1, 1)
    k = np.ix_(*(2 * np.pi * np.fft.fftfreq(n, spacing[a]) for a, n in enumerate(grid.shape)))
    return np.fft.ifftn(multiplier(*k) * np.fft.fftn(field)).real


def check(case, backend):
    cells, isolated, dtype = CASES[case]
    grid = fs.Grid(cells, upper=(1.0, 1.3, 0.6)[: len(cells)])
    fourier, source = solver(grid, backend), np.random.default_rng(1).normal(size=grid.shape)
    assert (fourier.warm_up(isolated, dtype) > 0) == (fourier.traffic(isolated).transposes > 0)
    tables, array = fourier.tables(isolated, dtype), distributed(fourier, source.astype(dtype))

    def loop(turns, block, tables):
        def turn(carry):
            field = fourier.convolve(carry[1], multiplier, tables)
            return carry[0] + 1, fourier.poisson(field, isolated, tables)

        return lax.while_loop(lambda carry: carry[0] < turns, turn, (0, block))[1]

    program = mapped(fourier, loop).lower(1, array, tables).compile()
    result = program(1, array, tables)
    assert result.dtype == dtype
    assert all(np.isfinite(piece).all() for piece in backend.pieces(fourier.layout, result))
    wanted = potential(solver(grid), convolved(grid, source), isolated)
    error = abs(gathered(fourier, result) - wanted).max() / abs(wanted).max()
    assert error < 100 * np.finfo(dtype).eps, error

    hlo, told = program.as_text(), [fourier.traffic(i, dtype) for i in (False, isolated)]
    assert not re.search("all-gather|all-reduce|collective-permute", hlo)
    if len(grid.axes) == 1:  # where the solve sends only a few numbers
        assert told[1] == (0, 24 * (fourier.layout.count - 1))
    elif isinstance(backend, fs.MPI):
        sent, send = [], backend.group.all_to_all

        def counted(layout, axes, parts, received):
            sent.append(parts[0][1:].nbytes)
            send(layout, axes, parts, received)

        backend.group.all_to_all = counted
        mapped(fourier, loop)(1, array, tables).block_until_ready()
        del backend.group.all_to_all
        assert (len(sent), sum(sent)) == tuple(np.sum(told, 0))
    else:
        assert hlo.count(" all-to-all(") == sum(each.transposes for each in told)


def check_gradient(backend):
    """The solve is symmetric, and a convolution is linear in its multiplier."""
    grid = fs.Grid((9, 7, 5))
    fourier = solver(grid, backend)
    source, weight = np.random.default_rng(2).normal(size=(2, *grid.shape))
    weights = jax.jit(jnp.nan_to_num)(distributed(fourier, weight))

    def solve(scale, block, tables):
        return fourier.poisson(fourier.convolve(block, lambda *k: scale, tables), True, tables)

    def loss(*arguments):
        return (mapped(fourier, solve)(*arguments) * weights).sum()

    arguments = 2.0, distributed(fourier, source), fourier.tables(True)
    by_scale, by_source = jax.jit(jax.grad(loss, (0, 1)))(*arguments)
    wanted = potential(solver(grid), weight, True)
    np.testing.assert_allclose(gathered(fourier, by_source), 2 * wanted, rtol=0, atol=1e-13)
    np.testing.assert_allclose(by_scale, (wanted * source).sum(), rtol=1e-12)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        case, backend = argument.split(":")
        print(argument, flush=True)
        backend = eval(backend, vars(fs))
        check_gradient(backend) if case == "gradient" else check(case, backend)
