"""The diode, and the wall that a field threads."""

import jax
import numpy as np
import pytest
from helpers import after, assert_same
from numpy import cos, pi, sin
from schemes import SCHEMES

import fluidshard as fs
from fluidshard import problems

slow = pytest.mark.slow
EACH = [pytest.param(name, marks=() if name == "plm" else slow) for name in SCHEMES]


def test_gas_leaves_through_a_diode_as_through_an_open_side():
    problem = problems.einfeldt()
    models = (problem.model(boundaries=rule) for rule in (fs.diode, fs.outflow))
    assert_same(*(after(model, problem.initial, until=0.2) for model in models))


@pytest.mark.parametrize("scheme", EACH)
def test_a_diode_lets_nothing_in(scheme):
    def inward(at):
        v = (0.5 + 0.4 * at.noise(1)) * np.where(at.x < 0.5, 1, -1)
        return fs.Gas(rho=1 + 0.5 * at.noise(2), p=1 + 0.5 * at.noise(3), v=(v, 0, 0))

    model = fs.Model(fs.Grid(400), fs.Euler(), boundaries=fs.diode, **SCHEMES[scheme])
    states = [model.state(inward)]
    for _ in range(100):
        states.append(fs.evolve(model, states[-1], steps=2))
    assert np.diff([state.totals()["mass"] for state in states]).max() < 1e-15


@slow
def test_a_magnetised_flow_meets_diodes_with_no_divergence_and_no_gain():
    problem = problems.field_loop(32)
    model = problem.model(boundaries=fs.diode)
    first = model.state(problem.initial)
    last = fs.evolve(model, first, until=0.5)
    faces = last.gather().faces
    assert abs(np.diff(faces[0], axis=0) + np.diff(faces[1], axis=1)).max() < 1e-16
    assert last.totals()["mass"] < 0.5 * first.totals()["mass"]


def symmetric(at):
    """Its own mirror image about 0 and 1 on each axis, where the field is an axial vector."""
    (sx, sy, sz), (cx, cy, cz) = (
        [f(pi * q) if q.any() else float(f is cos) for q in (at.x, at.y, at.z)] for f in (sin, cos)
    )
    if not at.y.any():
        return fs.Gas(rho=1 + 0.3 * cx, p=1, v=(0.3 * sx, 0.2 * cx, 0.1), B=(0.7, sx, 0.4 * sx))
    return fs.Gas(
        rho=1 + 0.3 * cx * cy * cz,
        p=1 + 0.2 * cx * cz,
        v=(0.3 * sx * cy, 0.2 * sy * cz, -0.4 * sz * cx),
        A=(0.1 * sx * cy * cz, -0.2 * cx * sy * cz, 0.05 * cx * cy * sz),
    )


@pytest.mark.parametrize(
    ("cells", "scheme"),
    [
        ((32,), "plm"),
        pytest.param((8, 5, 4), "plm", marks=slow),
        pytest.param((32,), "characteristic weno_z", marks=slow),
    ],
)
def test_threaded_walls_equal_the_mirrored_periodic_box(cells, scheme):
    walled = fs.Model(fs.Grid(cells), fs.MHD(), boundaries=fs.threaded_wall, **SCHEMES[scheme])
    whole = fs.Model(fs.Grid([2 * n for n in cells], upper=2), fs.MHD(), **SCHEMES[scheme])
    first = walled.state(symmetric)
    last = fs.evolve(walled, first, until=0.4)
    result, wanted = last.gather(), after(whole, symmetric, until=0.4)
    assert abs(result.faces[0][0]).max() > 0.1
    part = jax.tree.map(lambda w, r: w[tuple(map(slice, r.shape))], wanted, result)
    assert_same(result, part, 1e-12)
    assert last.div_B() < 1e-13
    for name in ("mass", "energy"):
        assert last.totals()[name] == pytest.approx(first.totals()[name], rel=1e-14)


def test_a_field_through_a_conducting_wall_is_sent_to_the_threaded_one():
    model = fs.Model(fs.Grid(32), fs.MHD(), boundaries=fs.reflecting)
    with pytest.raises(ValueError, match=r"threads the lower x wall.*fs.threaded_wall"):
        model.state(symmetric)


@slow
@pytest.mark.parametrize("scheme", ["plm", "ppm"])
def test_walls_stay_tight_while_the_cells_beside_them_are_repaired(scheme):
    def initial(at):
        v = (30 * at.noise(1), 30 * at.noise(2), 0)
        return fs.Gas(rho=10 ** (2 * at.noise(3)), p=1e-3, v=v, B=(5, 0, 0))

    sides = {"x": fs.threaded_wall, "y": fs.reflecting}
    model = fs.Model(fs.Grid((12, 10)), fs.MHD(), boundaries=sides, **SCHEMES[scheme])
    first = model.state(initial)
    last = fs.evolve(model, first, steps=40)
    added = last.repairs.floor_energy + last.repairs.entropy_energy
    assert last.repairs.first_order_cells > 0
    assert last.totals()["mass"] == pytest.approx(first.totals()["mass"], rel=1e-14)
    assert last.totals()["energy"] == pytest.approx(first.totals()["energy"] + added, rel=1e-13)
    assert last.div_B() < 1e-13
