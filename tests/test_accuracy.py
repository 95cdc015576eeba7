"""Whole runs against exact solutions, Athena++, and what must be conserved."""

import dataclasses

import athena
import jax
import numpy as np
import pytest
import schemes
from helpers import after, assert_same, physics, swirl

import fluidshard as fs
from fluidshard import problems


@pytest.mark.parametrize("case", athena.CASES)
def test_errors_are_no_larger_than_athenas(case):
    assert athena.error_ratio(case) <= 1.05


def error(problem, **options):
    return schemes.error(problem, schemes.solve(problem, **options)[1])


@pytest.mark.parametrize("periods", [0.2, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("family", problems.FAMILIES)
@pytest.mark.slow
def test_oblique_linear_waves_converge_at_second_order(family, periods):
    waves = (problems.linear_wave((2 * n, n, n), family) for n in (32, 64))
    coarse, fine = (error(dataclasses.replace(w, until=periods * w.until)) for w in waves)
    assert np.log2(coarse / fine) > 1.9
    assert fine < 0.03e-6


@pytest.mark.parametrize("integrator", [fs.vl2, fs.rk2])
def test_the_circular_alfven_wave_converges_at_second_order(integrator):
    coarse, fine = (
        error(problems.circular_alfven((2 * n, n)), integrator=integrator) for n in (48, 96)
    )
    assert np.log2(coarse / fine) > 1.85


def test_the_exact_riemann_solver_gives_toros_star_state():
    left, right = fs.Gas(rho=1, p=1), fs.Gas(rho=0.125, p=0.1)
    gas = problems.exact_riemann(left, right, 1.4, np.array([0.5, 1.7, 1.8]))
    np.testing.assert_allclose(gas.rho, [0.42632, 0.26557, 0.125], 1e-4)
    np.testing.assert_allclose([gas.p[0], gas.v[0][0]], [0.30313, 0.92745], 1e-4)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, 0.0035),
        ({"riemann": fs.hll, "integrator": fs.rk2}, 0.004),
        ({"riemann": fs.rusanov, "reconstruction": fs.PLM(fs.minmod)}, 0.007),
        ({"reconstruction": fs.PLM(fs.monotonized_central), "dtype": "float32"}, 0.0035),
        ({"reconstruction": fs.PLM(fs.superbee)}, 0.0035),
        ({"reconstruction": fs.constant}, 0.02),
    ],
)
def test_sod(options, limit):
    assert error(problems.sod(), **options) < limit


def test_sedovs_shock_is_where_similarity_puts_it():
    problem = problems.sedov(128)
    gas = after(problem.model(), problem.initial, until=problem.until)
    radius = abs(problem.grid.centers[0][gas.rho[:, 64].argmax()])
    assert radius == pytest.approx(1.004 * problem.until**0.5, abs=2 / 128)


@pytest.mark.parametrize("name", list(problems.CATALOGUE)[:12])
def test_every_problem_finishes_on_defaults(name):
    usual = problems.CATALOGUE[name]()
    problem = usual if name == "rotor" or usual.grid.ndim == 1 else problems.CATALOGUE[name](64)
    state = fs.evolve(problem.model(), problem.model().state(problem.initial), until=problem.until)
    assert state.time == problem.until
    assert state.gather().p.min() > 0
    assert state.div_B() < 1e-13


@pytest.mark.parametrize("cells", [(37,), (19, 23), (9, 13, 11)])
@pytest.mark.parametrize("magnetic", [False, True])
def test_totals_and_div_b_stay_at_round_off(magnetic, cells):
    model = fs.Model(fs.Grid(cells), physics(magnetic))
    first = model.state(swirl(magnetic))
    last = fs.evolve(model, first, steps=300)
    assert last.totals() == pytest.approx(first.totals(), abs=1e-14)
    assert last.div_B() < 1e-13
    assert abs(last.rho - first.rho).max() > 0.1


def in_cgs(initial, density=1.7e-24, speed=3e6):
    def scaled(at, length=3e18):
        at.x, at.y, at.z = at.x / length, at.y / length, at.z / length
        gas, field = initial(at), density**0.5 * speed
        return fs.Gas(
            rho=gas.rho * density,
            p=gas.p * field**2,
            v=[v * speed for v in gas.v],
            B=[b * field for b in gas.B],
            A=[a * field * length for a in gas.A],
        )

    return scaled


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 2e-4)])
def test_cgs_gives_the_same_answer(dtype, tolerance):
    plain = after(fs.Model(fs.Grid((19, 23)), fs.MHD()), swirl(True), until=0.3)
    model = fs.Model(fs.Grid((19, 23), upper=3e18), fs.MHD(), dtype=dtype)
    gas = after(model, in_cgs(swirl(True)), until=0.3e12)
    assert gas.rho.dtype == dtype
    field = 1.7e-24**0.5 * 3e6
    units = fs.Gas(rho=1.7e-24, p=field**2, v=3e6, B=field, faces=(field,) * 3)
    assert_same(jax.tree.map(lambda a, u: a.astype(float) / u, gas, units), plain, tolerance)


def test_one_ulp_stays_near_round_off():
    problem = problems.orszag_tang(64)
    model = problem.model()
    gas = model.state(problem.initial).gather()
    up = np.random.default_rng(0).random(gas.rho.shape) < 0.5
    nudged = dataclasses.replace(gas, rho=np.where(up, np.nextafter(gas.rho, 1), gas.rho))
    assert_same(after(model, nudged, until=0.2), after(model, gas, until=0.2), 1e-12)
