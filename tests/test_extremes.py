"""Hard flows get through on defaults, and what that cost is told."""

import dataclasses
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import after, assert_same
from schemes import SCHEMES, solve

import fluidshard as fs
from fluidshard import problems
from fluidshard.physics import shocks

slow = pytest.mark.slow
COARSE = {"noh": 48, "double-mach": 120, "quirk": (200, 10), "low-beta-blast": 64, "jet": 40}
RING = fs.Model(fs.Grid(64), fs.Euler(1.4))


def assert_positive(state):
    gas = state.gather()
    assert all(np.isfinite(q).all() for q in jax.tree.leaves(gas))
    assert min(gas.rho.min(), gas.p.min()) > 0
    assert state.div_B() < 100 * np.finfo(state.dtype).eps


def assert_accounted_for(first, last):
    """In a closed box, mass and energy change by what the repairs report."""
    before, now, repairs = first.totals(), last.totals(), last.repairs
    added = {"mass": repairs.floor_mass, "energy": repairs.floor_energy + repairs.entropy_energy}
    for name, amount in added.items():
        assert now[name] == pytest.approx(before[name] + amount, rel=1e-13)
    if not repairs.floored_cells + repairs.entropy_cells:
        assert added == {"mass": 0, "energy": 0}


def assert_converges(tube, **options):
    """A tube is self-similar, so a quarter of the time stands for a quarter of the cells."""

    def missed(time):
        state = solve(dataclasses.replace(tube, until=time), **options)[1]
        return abs(state.gather().rho - tube.solution(time).rho).mean() / time

    assert missed(tube.until) < 0.5 * missed(tube.until / 4)


def every_problem():
    for scheme in SCHEMES:
        for name in problems.CATALOGUE:
            quick = scheme == "plm" and name in ("leblanc", "interacting-blasts", "double-mach")
            yield pytest.param(name, scheme, marks=() if quick else slow)


@pytest.mark.parametrize(("name", "scheme"), list(every_problem()))
def test_every_problem_finishes(name, scheme):
    make = problems.CATALOGUE[name]
    problem = make() if make().grid.ndim == 1 else make(COARSE.get(name, 32))
    first, last = solve(problem, **SCHEMES[scheme])
    assert last.time == problem.until
    assert_positive(last)
    sides = (rule for pair in problem.model().boundaries for rule in pair)
    if all(rule in (fs.periodic, fs.reflecting) for rule in sides):
        assert_accounted_for(first, last)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_two_rarefactions_stay_positive_and_symmetric(scheme):
    problem = problems.einfeldt()
    state = solve(problem, **SCHEMES[scheme])[1]
    assert_positive(state)
    np.testing.assert_array_equal(state.p, state.p[::-1])
    assert_converges(problem, **SCHEMES[scheme])


def test_leblancs_tube_converges_to_the_exact_answer():
    assert_converges(problems.leblanc())


@slow
def test_nohs_shock_has_its_strength_and_the_inflow_its_temperature():
    problem = problems.noh(48)
    state = solve(problem)[1]
    gas, exact = state.gather(), problem.solution(state.time)
    radius = np.hypot(*np.meshgrid(*problem.grid.centers))
    inside, outside = (radius > 0.2) & (radius < 0.6), radius > 0.8
    np.testing.assert_allclose(gas.p[inside].mean(), 16 / 3, 0.03)
    np.testing.assert_allclose(gas.p[outside], exact.p[outside], 0.02)


@slow
def test_a_strongly_magnetised_blast_reports_the_energy_that_it_gains():
    first, last = solve(problems.low_beta_blast(128))
    assert_positive(last)
    assert_accounted_for(first, last)
    assert 0 < abs(last.repairs.entropy_energy) < 0.005 * first.totals()["energy"]
    np.testing.assert_array_equal(last.p, last.p[::-1, ::-1])


@slow
def test_the_jet_keeps_its_beam_and_seldom_needs_a_shorter_step():
    state = solve(problems.jet(80))[1]
    np.testing.assert_allclose(state.v[1, 38:42, :40], 800, 0.01)
    np.testing.assert_allclose(state.B[1, 38:42, 0], 2000**0.5, 0.1)
    assert state.repairs.shortened_steps < 0.05 * state.step
    assert abs(state.repairs.entropy_energy) < 0.002 * state.totals()["energy"]


def cold_wave(at):
    return fs.Gas(rho=1 + 0.1 * np.sin(2 * np.pi * at.x), p=1e-4, v=(100, 0, 0))


def test_cold_supersonic_gas_keeps_its_pressure():
    np.testing.assert_allclose(after(RING, cold_wave, until=0.01).p, 1e-4, 1e-4)
    with pytest.raises(ValueError, match=r"float32 rounds it away.*float64"):
        fs.Model(RING.grid, RING.physics, dtype="float32").state(cold_wave)


def test_cold_gas_is_compressed_adiabatically():
    def squeezed(at):
        return fs.Gas(rho=1, p=1e-6, v=(10 + np.sin(2 * np.pi * at.x), 0, 0))

    first = RING.state(squeezed)
    last = fs.evolve(RING, first, until=0.05)
    assert last.rho.max() > 1.4
    np.testing.assert_allclose(last.p, 1e-6 * last.rho**1.4, 0.01)
    assert_accounted_for(first, last)


def streams(at):
    """They collide at the sides, at Mach 85, and leave a vacuum in the middle."""
    return fs.Gas(rho=1 + 0.5 * at.noise(1), p=0.01, v=(np.where(at.x < 0.5, -10, 10), 0, 0))


def test_cold_streams_are_heated_by_their_shocks():
    def even(at):
        return dataclasses.replace(streams(at), rho=1)

    gas = after(fs.Model(RING.grid, fs.Euler(gamma=3)), even, until=0.02)
    np.testing.assert_allclose(gas.p[:8].mean(), (3 + 1) / 2 * 10**2, 0.02)


def test_repairs_are_logged_and_conserve_momentum(caplog):
    first = RING.state(streams)
    with caplog.at_level(logging.WARNING, "fluidshard"):
        last = fs.evolve(RING, first, until=0.03)
    assert f"entropy in {last.repairs.entropy_cells:.0f} cell updates" in caplog.text
    assert_accounted_for(first, last)
    assert last.totals()["momentum_x"] == pytest.approx(first.totals()["momentum_x"], abs=1e-13)


def test_a_healthy_run_is_not_repaired(caplog):
    with caplog.at_level(logging.INFO, "fluidshard"):
        assert not any(solve(problems.sod())[1].repairs)
    assert "physical" not in caplog.text


def test_repairs_reach_the_history_and_outlast_a_restart(tmp_path, capsys):
    def run(name, until):
        times = fs.Every(time=0.01)
        return fs.run(RING, streams, until=until, directory=tmp_path / name, history=times).state

    whole = run("whole", 0.03)
    told = next(line for line in capsys.readouterr().err.splitlines() if "in all" in line)
    assert any(run("parts", 0.01).repairs)
    resumed = run("parts", 0.03)
    assert told in capsys.readouterr().err
    assert_same(resumed.gather(), whole.gather())
    assert resumed.repairs == whole.repairs == fs.open(tmp_path / "parts").checkpoints[-1].repairs
    history = fs.open(tmp_path / "parts").history
    assert [history[name][-1] for name in whole.repairs._fields] == list(whole.repairs)
    np.testing.assert_allclose(
        history.energy - history.entropy_energy - history.floor_energy, history.energy[0], 1e-13
    )
    shown = [panel.get_ylabel() for panel in fs.plot(history).axes]
    assert "entropy energy" in shown
    assert "floor mass" not in shown


def test_floors_come_last_and_what_they_add_is_counted():
    def drain(gas, at):
        """Of the first cell, many times over in a step."""
        return fs.Rates(mass=jnp.where(at.x < 1 / 64, -1e4, 0))

    model = fs.Model(RING.grid, RING.physics, sources=drain)
    first = model.state(fs.Gas(rho=1, p=1))
    last = fs.evolve(model, first, steps=1)
    assert_positive(last)
    assert last.repairs.first_order_cells >= last.repairs.floored_cells >= 1
    assert last.repairs.shortened_steps == 1
    before, now = first.totals(), last.totals()
    drained = 1e4 * float(last.time) / 64
    assert now["mass"] == pytest.approx(1 - drained + last.repairs.floor_mass, 1e-13)
    assert now["energy"] == pytest.approx(before["energy"] + last.repairs.floor_energy, 1e-13)


def random_tube(seed, magnetic):
    """With jumps of up to 1e8, Mach numbers of up to a few hundred, and beta down to 1e-6."""
    random = np.random.default_rng(seed)
    exponents = random.uniform(-4, 4, (2, 2)) if seed % 4 else random.choice([-4.0, 4.0], (2, 2))
    rho, p = 10**exponents
    v = random.normal(size=(3, 2)) * np.sqrt(p / rho) * 10 ** random.uniform(-1, 2, 2)
    beta, B = 10 ** random.uniform(-6, 2 if seed % 4 else -6, 2), random.normal(size=(3, 2))
    B *= magnetic * np.sqrt(2 * p / beta) / np.linalg.norm(B, axis=0)
    B[0] = min(B[0], key=abs)
    left, right = (
        fs.Gas(rho=rho[i], p=p[i], v=tuple(v[:, i]), B=tuple(B[:, i]) if magnetic else None)
        for i in range(2)
    )
    fastest = (np.linalg.norm(v, axis=0) + np.sqrt((1.4 * p + (B * B).sum(0)) / rho)).max()
    return problems.tube(left, right, (fs.MHD if magnetic else fs.Euler)(1.4), 0.4 / fastest, 64)


@pytest.mark.parametrize("magnetic", [False, True])
@pytest.mark.parametrize(
    ("scheme", "seeds"), [("plm", 40), *(pytest.param(s, 300, marks=slow) for s in SCHEMES)]
)
def test_random_riemann_problems_never_give_a_nan_or_hang(scheme, seeds, magnetic):
    for seed in range(seeds):
        problem = random_tube(seed, magnetic)
        model = problem.model(boundaries=fs.periodic, **SCHEMES[scheme])
        first = model.state(problem.initial)
        # At most 85 steps as long as the first would reach the end.
        last = fs.evolve(model, first, steps=100)
        assert last.time > 0.1 * problem.until, seed
        assert_positive(last)
        assert_accounted_for(first, last)


def ripple(problem, **options):
    """The largest departure of the density from its mean along the shock, relative to that."""
    rho = np.asarray(solve(problem, **options)[1].rho)
    return abs(rho / rho.mean(1, keepdims=True) - 1).max()


@pytest.mark.parametrize(
    ("scheme", "magnetic"),
    [
        ("plm", False),
        pytest.param("plm", True, marks=slow),
        *(pytest.param(scheme, False, marks=slow) for scheme in list(SCHEMES)[1:]),
    ],
)
def test_a_shock_along_the_grid_grows_no_carbuncle(scheme, magnetic):
    problem = plain = problems.quirk((400, 10))
    if magnetic:
        problem = dataclasses.replace(
            plain,
            physics=fs.MHD(1.4),
            initial=lambda at: dataclasses.replace(plain.initial(at), B=(0.1, 0, 0)),
        )
    assert ripple(problem, **SCHEMES[scheme]) < 0.005


@slow
def test_without_the_cure_it_does(monkeypatch):
    def hllc(*sides):
        """Another function, so that the step is traced anew."""
        return fs.hllc(*sides)

    monkeypatch.setattr(shocks, "_DIFFUSION", 0.0)
    assert ripple(problems.quirk((400, 10)), riemann=hllc) > 0.1
