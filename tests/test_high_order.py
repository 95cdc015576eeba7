"""`ppm`, `weno_z`, `rk3` and characteristic variables."""

import athena
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import after, assert_same, physics
from schemes import SCHEMES, error, solve
from test_symmetry import exchanged, mirrored, rough

import fluidshard as fs
from fluidshard import problems
from fluidshard.domain import Setup
from fluidshard.physics.waves import MagneticWaves, SoundWaves
from fluidshard.scheme import stencils
from fluidshard.stages import Care

slow = pytest.mark.slow
HIGH = list(SCHEMES)[1:]


def all_slow_but(values, *quick):
    return [pytest.param(value, marks=() if value in quick else slow) for value in values]


def order(coarse, fine, **options):
    return np.log2(np.divide(*(error(p, solve(p, **options)[1]) for p in (coarse, fine))))


@pytest.mark.parametrize("case", all_slow_but(athena.CASES, "shu_osher"))
def test_ppm_is_no_worse_than_athenas(case):
    assert athena.error_ratio(case, "ppm") <= 1.0


@pytest.mark.parametrize("method", [fs.ppm, fs.weno_z])
def test_face_values_are_of_fifth_order(method):
    def missed(cells):
        edges = 0.1 + np.linspace(0, 2 * np.pi, cells + 1)
        lower, upper = method(jnp.asarray(-np.diff(np.cos(edges)) / np.diff(edges)), 0)
        return np.median(abs(np.array([lower - np.sin(edges[:-1]), upper - np.sin(edges[1:])])))

    assert np.log2(missed(32) / missed(64)) > 4.8


@pytest.mark.parametrize("scheme", all_slow_but(HIGH, "weno_z"))
def test_a_sound_wave_converges_at_the_third_order_of_rk3_or_better(scheme):
    waves = (problems.linear_wave(cells, "sound", 1e-8) for cells in (32, 64))
    assert order(*waves, **SCHEMES[scheme]) > 2.9


@slow
@pytest.mark.parametrize("scheme", HIGH)
@pytest.mark.parametrize("family", problems.FAMILIES[3:])
def test_so_do_the_magnetic_waves(family, scheme):
    waves = (problems.linear_wave(cells, family, 1e-8) for cells in (32, 64))
    assert order(*waves, **SCHEMES[scheme]) > 2.9


@slow
@pytest.mark.parametrize("scheme", HIGH)
def test_an_oblique_alfven_wave_converges_at_the_second_order_of_the_induction(scheme):
    waves = (problems.circular_alfven((2 * n, n)) for n in (16, 32))
    assert order(*waves, **SCHEMES[scheme]) > 1.9


@pytest.mark.parametrize("B", [None, (1, 0.7, -0.4), (-2, 0, 0), (0, 1, 1), (0, 0, 0), (1, 0, 0)])
def test_characteristic_variables_are_those_of_the_flux(B):
    """Each amplitude alone is an eigenvector of the Jacobian, also where wave speeds meet."""
    equations = physics(B is not None, 2.0)
    gas = fs.Gas(rho=1.3, p=0.5, v=jnp.array([0.3, 0.2, -0.1]), B=B and jnp.array(B, float))
    waves = (MagneticWaves if B else SoundWaves)(gas, equations)
    for amplitudes in np.eye(7 if B else 5):
        change = waves.change(list(amplitudes))
        np.testing.assert_allclose(waves.amplitudes(change), amplitudes, atol=1e-14)
        u, flux = (
            np.array(equations.to_fields(jax.jvp(f, [gas], [change])[1]))
            for f in (equations.conserved, equations.flux)
        )
        np.testing.assert_allclose(flux, u * (flux @ u) / (u @ u), atol=1e-13)


@pytest.mark.parametrize("scheme", HIGH)
def test_sod_is_sharper_than_on_defaults_and_hardly_overshoots(scheme):
    problem = problems.sod()
    state = solve(problem, **SCHEMES[scheme])[1]
    assert error(problem, state) < error(problem, solve(problem)[1])
    assert 0.125 * 0.99 < state.rho.min() < state.rho.max() < 1.01


@slow
@pytest.mark.parametrize("scheme", HIGH)
@pytest.mark.parametrize("magnetic", [False, True])
def test_mirroring_and_exchanging_commute_with_evolving(magnetic, scheme):
    model = fs.Model(fs.Grid((32, 32), -0.5, 0.5), physics(magnetic), **SCHEMES[scheme])
    gas = model.state(rough((32, 32), magnetic)).gather()
    result = after(model, gas, steps=10)
    for change in (exchanged, lambda g: mirrored(g, 0)):
        assert_same(change(after(model, change(gas), steps=10)), change(change(result)))


@pytest.mark.parametrize("scheme", all_slow_but(SCHEMES, "plm"))
@pytest.mark.parametrize(
    "equations",
    [
        fs.MHD(scalars="dye"),
        pytest.param(fs.Euler(), marks=slow),
        pytest.param(fs.MHD(sound_speed=1), marks=slow),
    ],
    ids=["mhd", "euler", "isothermal"],
)
def test_every_kind_of_step_is_fused(equations, scheme):
    plan = stencils(Setup.of(fs.Model(fs.Grid((8, 8)), equations, **SCHEMES[scheme])).scheme)
    for care in Care:
        assert not any(plan.stage(number, care).opaque for number in range(len(plan.stages)))
    assert not plan.not_local
