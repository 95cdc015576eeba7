"""Gravity against theory."""

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import after
from numpy import pi

import fluidshard as fs

slow = pytest.mark.slow
UNLIMITED = fs.PLM(lambda below, above: (below + above) / 2)


def jeans_error(cells, gravity):
    """Of the frequency or the growth rate, where 4πG rho is `gravity` times (ck)²."""
    grid, k = fs.Grid(cells), 2 * pi * np.sqrt(np.size(cells))
    omega, until = k * np.emath.sqrt(1 - gravity), 2 / k
    source = fs.SelfGravity(gravity * k**2 / (4 * pi))
    # Clipped extrema would hide the order of an oblique wave.
    method = fs.plm if grid.ndim == 1 else UNLIMITED
    model = fs.Model(grid, fs.Euler(), sources=source, reconstruction=method)

    def wave(at):
        mode = 1e-7 * np.exp(2j * pi * (at.x + at.y + at.z))
        v = [(2 * pi * omega / k**2 * mode).real * (axis < grid.ndim) for axis in range(3)]
        return fs.Gas(rho=1 + mode.real, p=0.6 + mode.real, v=v)

    start, end = (np.fft.fftn(after(model, wave, until=t).rho) for t in (0, until))
    return abs(1j * np.log(end / start)[(1,) * grid.ndim] / (until * omega) - 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("gravity", [0.5, 2], ids=["frequency", "growth rate"])
@pytest.mark.parametrize("ndim", [1, pytest.param(2, marks=slow)])
def test_jeans(gravity, ndim):
    coarse, fine = (jeans_error([n] * ndim, gravity) for n in (32 * ndim, 64 * ndim))
    assert fine < 3e-3
    assert coarse / fine > 3.6


class ShownPotential(fs.SelfGravity):
    """Writes the potential into the velocity along x, and the pull along y into its own."""

    def __call__(self, gas, at):
        pull = super().__call__(gas, at).gravity[1]
        return fs.Rates(acceleration=(at.fields["potential"], pull, 0))


def sphere_errors(cells):
    """For a density of (1 - r²)² that is off centre, in a box that is no cube."""
    grid = fs.Grid([cells] * 3, (-1.1, -1.3, -1.2), (1.5, 1.1, 1.2))
    x, y, z = np.ix_(*grid.centers)
    r = np.sqrt(x * x + y * y + z * z)
    s = np.minimum(r, 1)
    mass = 4 * pi * (s**3 / 3 - 2 * s**5 / 5 + s**7 / 7)
    exact = -2 * (mass / r + 4 * pi * (1 - s * s) ** 3 / 6), -2 * mass * y / r**3
    model = fs.Model(grid, fs.Euler(), boundaries=fs.outflow, sources=ShownPotential(G=2))
    gas = after(model, fs.Gas(rho=1e-9 + (1 - s * s) ** 2, p=1e-16), until=1e-10)
    return np.array(
        [abs(v / 1e-10 - q).mean() / abs(q).mean() for v, q in zip(gas.v[:2], exact, strict=True)]
    )


@slow
def test_the_potential_of_a_sphere():
    coarse, fine = sphere_errors(24), sphere_errors(48)
    assert max(fine) < 4e-3
    assert min(coarse / fine) > 3.5


@slow
def test_a_slab_pulls_alike_at_any_distance():
    grid = fs.Grid((8, 40), -1, 1)
    model = fs.Model(grid, fs.Euler(), boundaries={"y": fs.outflow}, sources=fs.SelfGravity(3))
    gas = after(model, lambda at: fs.Gas(rho=1e-9 + (abs(at.y) < 0.5), p=1e-18), until=1e-11)
    wanted = -4 * pi * 3 * np.clip(grid.centers[1], -0.5, 0.5)
    np.testing.assert_allclose(gas.v[1][3] / 1e-11, wanted, 1e-6)


def atmosphere(cells, **options):
    sources = fs.Gravity((-3, 0, 0))
    physics = options.pop("physics", fs.Euler())
    return fs.Model(fs.Grid(cells), physics, boundaries=fs.reflecting, sources=sources, **options)


def test_an_atmosphere_stays_at_rest_to_second_order():
    def wind(cells):
        def isothermal(at):
            return fs.Gas(rho=np.exp(-3 * at.x), p=np.exp(-3 * at.x))

        return abs(after(atmosphere(cells), isothermal, until=5.2).v).max()

    assert wind(64) < 3e-4
    assert wind(32) / wind(64) > 3.6


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"reconstruction": fs.ppm, "integrator": fs.rk3}, marks=slow),
        pytest.param({"physics": fs.Euler(sound_speed=1)}, marks=slow),
        pytest.param({"physics": fs.MHD()}, marks=slow),
    ],
)
def test_an_atmosphere_in_balance_on_the_grid_stays_at_rest_to_round_off(options):
    model, half = atmosphere(32, **options), 0.5 * 3 / 32
    rho = ((1 - half) / (1 + half)) ** np.arange(32)
    start = fs.Gas(rho=rho, p=rho, B=(0, 0.5, 0) if model.physics.magnetic else None)
    gas = after(model, start, until=10)
    assert abs(gas.v).max() < 1e-13
    np.testing.assert_allclose(gas.rho, rho, 1e-12)


def test_a_potential_holds_an_atmosphere_and_energy_is_kept():
    gravity = fs.Gravity(potential=lambda at: 2 * jnp.sin(2 * at.x))
    model = fs.Model(fs.Grid(64), fs.Euler(), boundaries=fs.reflecting, sources=gravity)
    x = model.grid.centers[0]
    rho = np.exp(-2 * np.sin(2 * x))
    assert abs(after(model, fs.Gas(rho=rho, p=rho), until=3).v).max() < 5e-4

    start = model.state(fs.Gas(rho=rho, p=rho, v=(0.2 * np.sin(pi * x), 0, 0)))
    first, last = (
        state.totals()["energy"] + (state.rho * 2 * np.sin(2 * x)).mean()
        for state in (start, fs.evolve(model, start, until=0.5))
    )
    assert abs(last / first - 1) < 2e-5


def test_cold_gas_falls_freely():
    model = fs.Model(fs.Grid(32), fs.Euler(), sources=fs.Gravity((2, -1, 0)))
    state = fs.evolve(model, model.state(fs.Gas(rho=3, p=0.01)), until=0.5)
    np.testing.assert_allclose(state.v[:, 0], (1, -0.5, 0), 1e-13)
    np.testing.assert_allclose(state.p, 0.01, 1e-11)


@slow
def test_a_point_mass_holds_an_atmosphere():
    def wind(cells):
        star = fs.PointMass(0.4, (0.1, -0.2, 0), softening=0.3)
        grid = fs.Grid((cells, cells), -1, 1)
        model = fs.Model(grid, fs.Euler(), boundaries=fs.reflecting, sources=star)
        x, y = np.ix_(*grid.centers)
        rho = np.exp(0.4 / np.sqrt((x - 0.1) ** 2 + (y + 0.2) ** 2 + 0.09))
        return abs(after(model, fs.Gas(rho=rho, p=rho), until=1).v).mean()

    assert wind(96) < 1e-4
    assert wind(48) / wind(96) > 3.6
