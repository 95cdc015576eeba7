"""Symmetries, which hold bit for bit, and the boundary rules that rest on them."""

import jax
import numpy as np
import pytest
from helpers import after, assert_same, physics, swirl

import fluidshard as fs
from fluidshard import problems


def rough(cells, magnetic, seed=0):
    """Random values on a periodic grid, with the field as the curl of a random potential."""
    random = np.random.default_rng(seed)
    rho, p = random.uniform(1, 2, (2, *cells))
    A = tuple(0.01 * random.normal(size=(3, *cells))) if magnetic else None
    return fs.Gas(rho=rho, p=p, v=0.3 * random.normal(size=(3, *cells)), A=A)


def mirrored(gas, axis):
    def vector(parts):
        return [np.flip(q, axis) * (-1 if a == axis else 1) for a, q in enumerate(parts)]

    faces = gas.faces and tuple(vector(gas.faces))
    rho, p = np.flip(gas.rho, axis), np.flip(gas.p, axis)
    return fs.Gas(rho=rho, p=p, v=np.array(vector(gas.v)), faces=faces)


def exchanged(gas):
    def vector(parts):
        return [np.swapaxes(parts[a], 0, 1) for a in (1, 0, 2)]

    faces = gas.faces and tuple(vector(gas.faces))
    rho, p = np.swapaxes(gas.rho, 0, 1), np.swapaxes(gas.p, 0, 1)
    return fs.Gas(rho=rho, p=p, v=np.array(vector(gas.v)), faces=faces)


@pytest.mark.parametrize(
    ("magnetic", "options"),
    [
        (False, {}),
        (True, {}),
        (True, {"riemann": fs.hll, "integrator": fs.rk2, "dtype": "float32"}),
        (False, {"riemann": fs.rusanov, "reconstruction": fs.PLM(fs.monotonized_central)}),
    ],
)
def test_mirroring_and_exchanging_commute_with_evolving(magnetic, options):
    model = fs.Model(fs.Grid((10, 10, 7)), physics(magnetic), **options)
    gas = model.state(rough(model.grid.cells, magnetic)).gather()
    result = after(model, gas, steps=20)
    for change in [exchanged, *(lambda g, axis=axis: mirrored(g, axis) for axis in range(3))]:
        assert_same(change(after(model, change(gas), steps=20)), change(change(result)))


def test_orszag_tang_equals_its_half_turn():
    problem = problems.orszag_tang(64)
    gas = after(problem.model(), problem.initial, until=1.0)
    np.testing.assert_array_equal(gas.rho, gas.rho[::-1, ::-1])
    np.testing.assert_array_equal(gas.B, -gas.B[:, ::-1, ::-1])


def test_the_implosion_equals_its_transpose():
    problem = problems.implosion(64)
    gas = after(problem.model(), problem.initial, until=problem.until)
    np.testing.assert_array_equal(gas.rho, gas.rho.T)


def doubled(gas, axis):
    """The gas, then its mirror image, along an axis."""

    def join(a, b, on_faces=False):
        return np.concatenate([a, np.delete(b, 0, axis - 3) if on_faces else b], axis - 3)

    image = mirrored(gas, axis)
    faces = tuple(
        join(a, b, i == axis) for i, (a, b) in enumerate(zip(gas.faces, image.faces, strict=True))
    )
    return fs.Gas(
        rho=join(gas.rho, image.rho), p=join(gas.p, image.p), v=join(gas.v, image.v), faces=faces
    )


def test_six_walls_equal_the_mirrored_periodic_box():
    walled = fs.Model(fs.Grid((8, 5, 4), upper=(1, 1, 1)), fs.MHD(), boundaries=fs.reflecting)
    part = whole = walled.state(swirl(True)).gather()
    for axis in range(3):
        whole = doubled(whole, axis)
    result = after(walled, part, steps=30)
    wanted = after(fs.Model(fs.Grid((16, 10, 8), upper=2), fs.MHD()), whole, steps=30)
    assert_same(result, jax.tree.map(lambda w, r: w[tuple(map(slice, r.shape))], wanted, result))


def test_a_field_loop_leaves_through_open_sides_with_no_divergence():
    problem = problems.field_loop(32)
    model = problem.model(boundaries=fs.outflow)
    first = model.state(problem.initial)
    faces = fs.evolve(model, first, steps=20_000).gather().faces
    strength = abs(first.gather().B).max()
    assert abs(np.diff(faces[0], axis=0) + np.diff(faces[1], axis=1)).max() < 1e-13 * strength
    assert abs(faces[0]).max() < 0.1 * strength


@pytest.mark.parametrize("cells", [(37, 1, 1), (37, 2), (37, 3, 2)])
def test_a_flow_along_x_is_the_same_on_wider_grids(cells):
    problem = problems.brio_wu(37)
    line = after(problem.model(), problem.initial, until=0.1)
    wide = fs.Model(fs.Grid(cells), problem.physics, boundaries=problem.boundaries)
    gas = after(wide, problem.initial, until=0.1)
    np.testing.assert_allclose(gas.p.reshape(37, -1).T - line.p, 0, atol=1e-12)
