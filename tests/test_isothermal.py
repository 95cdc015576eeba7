"""Isothermal Euler and MHD."""

import dataclasses

import numpy as np
import pytest
from helpers import after, assert_same
from schemes import SCHEMES, error, solve

import fluidshard as fs
from fluidshard import problems

slow = pytest.mark.slow
C = 3.0  # the speed of sound
EULER, MHD = fs.Euler(sound_speed=C), fs.MHD(sound_speed=C)


def wave_error(physics, number, cells, **options):
    """Of one of the waves that go right, after a period, relative to its amplitude."""
    bx, by, bz = np.array([2, 2.5, 1]) * physics.magnetic
    # The linearised equations for rho, vx, vy, vz, By and Bz.
    speeds, vectors = np.linalg.eig(
        [
            [0, 1, 0, 0, 0, 0],
            [C * C, 0, 0, 0, by, bz],
            [0, 0, 0, 0, -bx, 0],
            [0, 0, 0, 0, 0, -bx],
            [0, by, -bx, 0, 0, 0],
            [0, bz, 0, -bx, 0, 0],
        ]
    )
    speeds, vectors = speeds.real, vectors.real
    which = np.argsort(-speeds)[number]

    def initial(at):
        rho, *v, dy, dz = (1e-7 * q * np.sin(2 * np.pi * at.x) for q in vectors[:, which])
        return fs.Gas(rho=1 + rho, v=v, B=(bx, by + dy, bz + dz) if physics.magnetic else None)

    model = fs.Model(fs.Grid(cells), physics, **options)
    first, last = (after(model, initial, until=t) for t in (0, 1 / speeds[which]))
    return abs(last.v - first.v).mean() / abs(first.v).mean()


@pytest.mark.parametrize(
    ("physics", "number"),
    [(EULER, 0), (MHD, 0), (MHD, 1), (MHD, 2)],
    ids=["sound", "fast", "alfven", "slow"],
)
@pytest.mark.parametrize(
    ("scheme", "order"), [("plm", 1.9), pytest.param("characteristic weno_z", 2.9, marks=slow)]
)
def test_linear_waves_converge(physics, number, scheme, order):
    coarse, fine = (wave_error(physics, number, n, **SCHEMES[scheme]) for n in (64, 128))
    assert np.log2(coarse / fine) > order


@slow
def test_an_oblique_alfven_wave_converges_at_second_order():
    waves = (problems.circular_alfven((2 * n, n)) for n in (48, 96))
    waves = (dataclasses.replace(wave, physics=fs.MHD(sound_speed=0.1**0.5)) for wave in waves)
    coarse, fine = (error(wave, solve(wave)[1]) for wave in waves)
    assert np.log2(coarse / fine) > 1.85


@pytest.mark.parametrize(
    ("physics", "field", "ratio"), [(EULER, 0, 4), (EULER, 0, 100), (MHD, 2, 5)]
)
def test_colliding_streams_meet_the_jump_conditions(physics, field, ratio):
    jump = C * C * (ratio - 1) + field**2 * (ratio**2 - 1) / 2  # of the total pressure
    speed, B = np.sqrt(jump * (ratio - 1) / ratio), (0, field, 0) if field else None
    left, right = (fs.Gas(rho=1, v=(v, 0, 0), B=B) for v in (speed, -speed))
    problem = problems.tube(left, right, physics, 0.25 * (ratio - 1) / speed, 128)
    gas, x = solve(problem)[1].gather(), abs(problem.grid.centers[0] - 0.5)
    np.testing.assert_allclose(gas.rho[x < 0.2].mean(), ratio, 0.01)
    np.testing.assert_allclose(gas.rho[x > 0.28], 1, 1e-3)
    np.testing.assert_allclose(gas.p, C * C * gas.rho, 1e-15)
    assert problem.exact is None


def clumps(at):
    return fs.Gas(rho=10 ** (3 * at.noise(1)), v=(300 * at.noise(2), 30 * at.noise(3), 0))


@pytest.mark.parametrize("scheme", ["plm", pytest.param("ppm", marks=slow)])
def test_hypersonic_clumps_stay_positive_and_keep_their_mass(scheme):
    model = fs.Model(fs.Grid(64), EULER, **SCHEMES[scheme])
    first = model.state(clumps)
    last = fs.evolve(model, first, steps=300)
    assert last.rho.min() > 0
    assert last.totals() == pytest.approx(first.totals(), rel=1e-12)


def test_files_and_plots_have_a_pressure_but_no_energy(tmp_path):
    def initial(at):
        return fs.Gas(rho=2, v=(6 + np.sin(2 * np.pi * at.x), 0, 0), B=(1, 1, 0))

    def run(name, until, model=fs.Model(fs.Grid(64), MHD)):  # noqa: B008
        every = fs.Every(time=0.01)
        return fs.run(model, initial, until=until, directory=tmp_path / name, snapshots=every).state

    run("parts", 0.01)
    gas = run("parts", 0.02).gather()
    assert_same(gas, run("whole", 0.02).gather())
    output = fs.open(tmp_path / "parts")
    assert "energy" not in output.history
    for file in (output.snapshots[-1], output.checkpoints[-1]):
        np.testing.assert_array_equal(file.p, gas.p)
        mach = fs.plot(file, "mach").axes[0].lines[0].get_ydata()
        np.testing.assert_allclose(mach, np.linalg.norm(gas.v, axis=0) / C)
    assert fs.plot(output.history).axes
    assert_same(fs.Model(fs.Grid(64), fs.MHD()).state(output.checkpoints[-1]).gather(), gas, 1e-14)
    with pytest.raises(ValueError, match=r"sound_speed: was 3\.0, now 2\.0"):
        run("parts", 0.03, fs.Model(fs.Grid(64), fs.MHD(sound_speed=2)))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gamma": 1}, "sound_speed="),
        ({"sound_speed": 0}, "above 0"),
        ({"gamma": 2, "sound_speed": 1}, "not both"),
    ],
)
def test_mistakes_name_the_way_out(given, message):
    with pytest.raises(ValueError, match=message):
        fs.Euler(**given)
