"""The distributed FFT and Poisson's equation, against NumPy and theory."""

import itertools
import math
from pathlib import Path

import jax
import numpy as np
import pytest
from fourier_cases import CASES, distributed, mapped, potential, solver
from launch import python
from parallel_cases import Alone

import fluidshard as fs
from fluidshard.green import cell_potential
from fluidshard.parallel.fft import Transform

RUNNER = Path(__file__).with_name("fourier_cases.py")


def laplacian(values, grid):
    return sum(
        (np.roll(values, 1, a) - 2 * values + np.roll(values, -1, a)) / grid.spacing[a] ** 2
        for a in grid.axes
    )


def test_a_periodic_solve_inverts_the_laplacian_in_any_units():
    grid = fs.Grid((12, 7, 10), upper=(1e21, 3e21, 2e21))
    source = np.random.default_rng(0).normal(1, size=grid.shape).astype("float32")
    result = potential(fourier := solver(grid), source, False)
    assert result.dtype == "float32"
    found = laplacian(result.astype(float) * fourier.narrowest**2, grid)
    np.testing.assert_allclose(found, source - source.mean(), rtol=0, atol=1e-5)
    assert abs(result.mean()) < 1e-6


@pytest.mark.parametrize("cells", [(13,), (7, 6, 5)])
def test_one_isolated_axis_is_the_limit_of_a_wide_empty_box(cells):
    """The mean of each layer acts as a sheet, and the rest dies away before the next image."""
    grid = fs.Grid(cells, upper=(2.0, 1.0, 1.5)[: len(cells)])
    source = np.random.default_rng(0).normal(1, size=grid.shape)
    n, mean = cells[0], source.mean((1, 2), keepdims=True)
    wide = fs.Grid((8 * n, *cells[1:]), upper=(16.0, *grid.upper[1:]))
    rest = potential(solver(wide), np.pad(source - mean, [(0, 7 * n), (0, 0), (0, 0)]), False)
    width = grid.spacing[0] / min(grid.spacing)
    sheets = np.tensordot(abs(np.subtract.outer(range(n), range(n))) * width**2 / 2, mean, 1)
    found = potential(solver(grid), source, (True, False, False))
    np.testing.assert_allclose(found, rest[:n] + sheets, rtol=0, atol=1e-11)


@pytest.mark.parametrize("widths", [(1, 1.7), (1.2, 1, 2)])
def test_a_cells_potential_matches_quadrature(widths):
    d, (nodes, weights) = len(widths), np.polynomial.legendre.leggauss(64)
    weight = math.prod(np.ix_(*[weights / 2] * d)) * math.prod(widths)
    # The cell itself, where the quadrature is the poorer; a neighbour; and each side of the switch.
    for offset, tolerance in ((0, 1e-3), (1, 1e-12), (3, 1e-12), (8, 1e-6), (15, 1e-6)):
        r = np.sqrt(sum(x * x for x in np.ix_(*((offset + nodes / 2) * w for w in widths))))
        point = np.log(r / 100) / (2 * np.pi) if d == 2 else -1 / (4 * np.pi * r)
        found = cell_potential([np.array([offset])] * d, widths, 100)
        assert found[0] == pytest.approx((weight * point).sum(), rel=tolerance)


@pytest.mark.parametrize("shape", [(3, 2), (3, 4, 2)])
def test_the_potential_of_a_sphere_converges_at_second_order(shape):
    """The density is (1 - r²)² within r = 1, off the centre of a box whose cells are not cubes."""
    d, errors = len(shape), []
    for n in (8, 16):
        grid = fs.Grid(np.multiply(shape, n), lower=-1.1, upper=1.5)
        r = np.sqrt(sum(x * x for x in np.ix_(*grid.centers))).reshape(grid.shape)
        terms = [(1, 2), (-2, 4), (1, 6)]
        inside = sum(c * (np.minimum(r, 1) ** p - 1) / (p * (p + d - 2)) for c, p in terms)
        mass, far = sum(c / (p + d - 2) for c, p in terms), np.maximum(r, 1)
        wanted = inside + mass * (np.log(far / 2.6) if d == 2 else -1 / far)
        found = potential(fourier := solver(grid), np.maximum(1 - r * r, 0) ** 2, True)
        errors.append(abs(found * fourier.narrowest**2 - wanted).max() / abs(wanted).max())
    assert errors[1] < 2e-3
    assert math.log2(errors[0] / errors[1]) > 1.9


@pytest.mark.parametrize(
    ("cells", "split", "transposes"),
    [
        ((256, 256, 256), (1, 1, 1), 0),
        ((256, 256, 256), (8, 1, 1), 1),
        ((256, 256, 256), (4, 4, 1), 1),
        ((251, 257, 263), (4, 4, 4), 2),
        ((256, 256, 256), (32, 32, 1), 2),
        ((256, 256, 256), (16, 16, 16), 3),
        ((4096, 4096, 1), (8, 1, 1), 1),
        ((4096, 4096, 1), (8, 8, 1), 2),
    ],
)
def test_the_transposes_are_few_and_leave_each_block_its_share(cells, split, transposes):
    layout = fs.Layout.balanced(cells, (True,) * 3, split)
    route = Transform(Alone(), layout, cells).route
    assert len(route.transposes) == transposes
    for transpose in route.transposes:
        assert math.prod(transpose.message_shape) <= 1.25 * math.prod(cells) / layout.count


def test_padding_is_sent_along_one_axis_only():
    layout = fs.Layout.balanced((64, 64, 64), (True,) * 3, (2, 2, 1))
    (transpose,) = Transform(Alone(), layout, (128, 128, 128)).route.transposes
    assert transpose.message_shape == (4, 32, 32, math.ceil(65 / 4))


def test_bad_input_is_refused_and_tables_can_be_made_while_tracing():
    fourier, made = solver(fs.Grid((4, 4, 4))), []
    jax.jit(lambda: made.append(fourier.tables()))()
    tables, block = made[0], distributed(fourier, np.ones((4, 4, 4)))
    assert not isinstance(tables.green, jax.core.Tracer)
    for call, message in (
        (lambda *_: fourier.tables((True, True, False)), "two isolated axes"),
        (lambda *_: fourier.traffic("yes"), "True or False"),
        (lambda _, b, t: fourier.poisson(b, True, t), "not made for isolated=True"),
        (lambda _, b, t: fourier.poisson(b[1:], False, t), r"of shape \(4, 4, 4\)"),
        (lambda _, b, t: fourier.convolve(b, lambda *k: np.ones(7), t), "one factor for each"),
    ):
        with pytest.raises(ValueError, match=message):
            mapped(fourier, call)(None, block, tables)


def test_devices_of_one_process():
    cases = "cloud:ShardMap(split=(2,2,2)) torus:AutoShard(split=(3,2)) line:ShardMap(5)"
    python(RUNNER, *cases.split(), devices=8)


def test_ranks():
    python(RUNNER, "disc:MPI()", ranks=2)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ShardMap", "AutoShard"])
def test_gradients(backend):
    python(RUNNER, f"gradient:{backend}(split=(2,2,2))", f"gradient:{backend}(1)", devices=8)


def splits(case, counts):
    cells = (*CASES[case][0], 1, 1)[:3]
    options = itertools.product(*([1, 2, 3] if n > 1 else [1] for n in cells))
    return [str(s).replace(" ", "") for s in options if math.prod(s) in counts]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["ShardMap", "AutoShard"])
def test_every_split_of_devices(backend, case):
    python(RUNNER, *(f"{case}:{backend}(split={s})" for s in splits(case, (3, 4, 8))), devices=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "devices", "cases"),
    [
        (4, 1, "plane:MPI(split=(2,2)) cloud:MPI(split=(1,2,2)) line:MPI()"),
        (3, 1, "torus:MPI() layer:MPI(direct=False) rod:MPI()"),
        (2, 2, "cloud:ShardMap(split=(2,1,2)) plane:AutoShard(split=(2,2))"),
    ],
)
def test_several_processes(ranks, devices, cases):
    python(RUNNER, *cases.split(), ranks=ranks, devices=devices)
