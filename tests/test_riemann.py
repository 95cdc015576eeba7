"""Riemann solvers and limiters, face by face."""

import jax
import numpy as np
import pytest
from helpers import physics

import fluidshard as fs

SOLVERS = [(s, m) for s in (fs.rusanov, fs.hll) for m in (False, True)]
SOLVERS += [(fs.hllc, False), (fs.hlld, True)]


def gas(rho, p, v, B=None):
    return jax.tree.map(
        np.asarray, fs.Gas(rho=rho, p=p, v=np.array(v, float), B=B and np.array(B, float))
    )


def random_gas(seed, magnetic, drift=0.0):
    random = np.random.default_rng(seed)
    rho, p = 10 ** random.uniform(-1, 1, (2, 500))
    v, B = random.normal(size=(2, 3, 500))
    v[0] += drift
    B[0] = np.linspace(-2, 2, 500)
    return fs.Gas(rho=rho, p=p, v=v, B=B if magnetic else None)


def assert_fluxes(got, wanted, tolerance=1e-12):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        np.testing.assert_allclose(a, b, tolerance, tolerance)


@pytest.mark.parametrize(("solver", "magnetic"), SOLVERS)
def test_equal_states_give_their_own_flux(solver, magnetic):
    state, equations = random_gas(0, magnetic), physics(magnetic)
    assert_fluxes(solver(state, state, equations), equations.flux(state))


@pytest.mark.parametrize(("solver", "magnetic"), SOLVERS[2:])
def test_supersonic_flow_is_upwinded(solver, magnetic):
    left, right, equations = (
        random_gas(0, magnetic, 50),
        random_gas(1, magnetic, 50),
        physics(magnetic),
    )
    assert_fluxes(solver(left, right, equations), equations.flux(left))


@pytest.mark.parametrize(("solver", "B"), [(fs.hllc, None), (fs.hlld, (0.7, 0.3, -0.2))])
def test_a_contact_at_rest_stays(solver, B):
    left, right, equations = (
        gas(1, 1, (0, 0, 0), B),
        gas(9, 1, (0, 0, 0), B),
        physics(B is not None),
    )
    assert_fluxes(solver(left, right, equations), equations.flux(left))


def test_hlld_resolves_a_rotation_in_a_weak_normal_field():
    left = gas(1, 1, (-5e-4, 0, 0), (1e-3, 1, 0))
    right = gas(1, 1, (-5e-4, 1, -1), (1e-3, 0, 1))
    assert_fluxes(fs.hlld(left, right, fs.MHD()), fs.MHD().flux(left), 1e-14)


def test_hlld_has_no_pole_where_the_alfven_wave_meets_the_fast_one():
    ones = np.ones(20001)
    B = (ones, 0.1 * ones, 0 * ones)
    left = gas(ones, 0.05 * ones, (0 * ones,) * 3, B)
    right = gas(ones, np.linspace(0.05, 0.5, len(ones)), (0 * ones,) * 3, B)
    for flux in jax.tree.leaves(fs.hlld(left, right, fs.MHD())):
        assert abs(np.diff(flux)).max() < 1e-3


@pytest.mark.parametrize(
    ("limiter", "slope"),
    [(fs.minmod, 2), (fs.van_leer, 2.4), (fs.monotonized_central, 2.5), (fs.superbee, 3)],
)
def test_limiters(limiter, slope):
    behind, ahead = np.array([[2.0, 3, -2, 1, 0, 0], [3, 2, -3, -1, 1, 0]])
    np.testing.assert_allclose(limiter(behind, ahead), [slope, slope, -slope, 0, 0, 0])
