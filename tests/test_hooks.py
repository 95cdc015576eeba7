"""Users' own sources: every hook, and any JAX code."""

import dataclasses
import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import after, assert_same, swirl
from numpy import pi

import fluidshard as fs

slow = pytest.mark.slow
LINE = fs.Grid(24)
X = LINE.centers[0]
WAVY = fs.Gas(rho=2 + np.sin(2 * pi * X), p=3 + np.cos(2 * pi * X), v=(0.3, np.sin(4 * pi * X), 0))
MOVING = fs.Gas(rho=2, p=3, v=(1, 0, 0))


def line(*sources, **options):
    return fs.Model(LINE, fs.Euler(), sources=sources, **options)


class Drag(eqx.Module):
    rate: float

    def __call__(self, gas, at):
        return drag(gas, at, self.rate)


def drag(gas, at, rate):
    return fs.Rates(acceleration=-rate * jnp.cos(at.t) * gas.v)


@pytest.mark.parametrize(
    ("integrator", "order"),
    [(fs.vl2, 2), pytest.param(fs.rk2, 2, marks=slow), pytest.param(fs.rk3, 3, marks=slow)],
)
def test_the_order_in_time(integrator, order):
    def error(cfl):
        gas = after(line(Drag(2.0), cfl=cfl, integrator=integrator), MOVING, until=1)
        return abs(gas.v[0, 0] - np.exp(-2 * np.sin(1))) + abs(gas.p[0] - 3)

    assert error(0.2) < 1e-4
    assert error(0.4) / error(0.2) > 0.9 * 2**order


@pytest.mark.parametrize(
    "make",
    [
        Drag,
        pytest.param(lambda rate: Drag(jnp.array(rate)), marks=slow),
        pytest.param(lambda rate: functools.partial(drag, rate=rate), marks=slow),
    ],
)
def test_other_parameters_compile_nothing(make, caplog):
    after(line(make(2.0)), MOVING, steps=1)
    other = make(0.5)
    with jax.log_compiles():
        gas = after(line(other), MOVING, until=1)
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]
    assert gas.v[0, 0] == pytest.approx(np.exp(-0.5 * np.sin(1)), 1e-4)
    assert "drag" in line(other).explain().text.lower()


@slow
def test_under_jit_and_vmap():
    def speed(rate):
        model = line(Drag(rate), fs.SelfGravity(rate), fs.Turbulence(rate, 0.1, compressive=1))
        return fs.evolve(model, model.state(WAVY), until=0.1).v

    wanted = [speed(0.5), speed(2.0)]
    np.testing.assert_allclose(jax.jit(speed)(0.5), wanted[0], atol=1e-13)
    np.testing.assert_allclose(jax.vmap(speed)(jnp.array([0.5, 2.0])), wanted, atol=1e-13)


NETWORK = eqx.nn.MLP(2, "scalar", 8, 2, jnp.tanh, key=jax.random.key(0))
WIDE = eqx.nn.MLP(2, "scalar", 40, 2, jax.nn.gelu, key=jax.random.key(0))


class Learned(eqx.Module):
    network: eqx.Module

    def __call__(self, rho, p):
        return jax.vmap(self.network)(jnp.stack([rho, p], -1))


class Tabled(eqx.Module):
    x: jax.Array
    y: jax.Array

    def __call__(self, rho, p):
        return jnp.interp(p, self.x, self.y)


class Heating(eqx.Module):
    formula: object

    def __call__(self, gas, at):
        return fs.Rates(heating=self.formula(gas.rho, gas.p))


def newton(rho, p):
    def solve(p):
        return jax.lax.while_loop(lambda x: abs(x * x - p) > 1e-13, lambda x: (x + p / x) / 2, p)

    return jax.vmap(solve)(p)


KNOTS = np.linspace(2.2, 3.9, 37) ** 1.01
FORMULAS = {  # and whether they are fused
    "powers": (lambda rho, p: jnp.exp(-p) * rho**1.7 + jnp.log10(p) * jnp.tanh(rho), True),
    "rolls": (lambda rho, p: jnp.roll(p, 3, 0) - jnp.roll(rho * p, -2, 0), True),
    "table": (lambda rho, p: jnp.interp(p, KNOTS, np.sin(5 * KNOTS)), True),
    "special": (lambda rho, p: jax.scipy.special.gammaln(p) * jnp.roll(rho, 1, 0), False),
    "angles": (lambda rho, p: jnp.arctan2(p, rho) + jnp.sin(p) + jax.scipy.special.erf(rho), True),
    "remainder": (lambda rho, p: p % 0.7 + jnp.round(rho), None),
    "traced table": (Tabled(KNOTS, np.sin(5 * KNOTS)), True),
    "network": (Learned(NETWORK), True),
    "wide network": (Learned(WIDE), False),
    "loop": (newton, False),
    "derivative": (lambda rho, p: jax.vmap(jax.grad(lambda x: jnp.sin(x) * x))(p), True),
    "choices": (lambda rho, p: jnp.select([p < 2.5, p < 3.5], [rho, -rho], p).clip(-2, 2), None),
    "polynomial": (lambda rho, p: jnp.polyval(jnp.array([0.1, -1, 2]), p), None),
}


@pytest.mark.parametrize(
    "name", [n if i < 4 else pytest.param(n, marks=slow) for i, n in enumerate(FORMULAS)]
)
def test_any_local_code_gives_what_it_gives_on_whole_arrays(name):
    formula, fused = FORMULAS[name]
    euler = fs.Integrator("euler", [fs.Stage(1.0, first_order=True)])
    models = line(Heating(formula), integrator=euler), line(integrator=euler)
    heated, bare = (fs.evolve(model, model.state(WAVY), until=1e-3).gather() for model in models)
    wanted = formula(jnp.array(WAVY.rho), jnp.array(WAVY.p))
    np.testing.assert_allclose((heated.p - bare.p) * 1.5e3, wanted, atol=1e-11)
    assert models[0].explain().fused
    assert fused in (None, "by XLA" not in models[0].explain())


@pytest.mark.parametrize(
    "formula",
    [
        lambda rho, p: p - p.mean(),
        lambda rho, p: p / rho.sum(),
        lambda rho, p: p / p.max(),
        lambda rho, p: jnp.fft.irfft(jnp.fft.rfft(p), len(p)),
        lambda rho, p: jnp.cumsum(rho),
        lambda rho, p: p[0],
        lambda rho, p: p[::-1],
        lambda rho, p: jnp.sort(p),
        lambda rho, p: rho @ p,
        lambda rho, p: jnp.gradient(p),
        lambda rho, p: jnp.convolve(p, jnp.ones(3), "same"),
        lambda rho, p: jnp.arange(len(p)) * p,
        lambda rho, p: jax.random.normal(jax.random.key(0), p.shape),
        lambda rho, p: jax.lax.while_loop(lambda q: q.max() > 1, lambda q: q / 2, p),
    ],
)
def test_what_would_depend_on_the_block_is_refused(formula):
    with pytest.raises(ValueError, match=r"whole grid.*`means`"):
        line(Heating(formula)).explain()


def test_the_size_of_a_block_is_not_passed_off_as_that_of_the_grid():
    with pytest.raises(ValueError, match=r"at\.grid"):
        line(Heating(lambda rho, p: p / len(p))).explain()


@slow
def test_a_limit_may_use_a_table():
    def limit(gas, at):
        return fs.Rates(dt=jnp.interp(gas.p, KNOTS, 1e-6 * KNOTS))

    model = line(limit)
    assert fs.evolve(model, model.state(MOVING), steps=1).time == pytest.approx(3e-6, 1e-3)


def test_each_rate_and_the_noise():
    def everything(gas, at):
        return fs.Rates(
            mass=0.5,
            momentum=(0, 0, at.noise(7)),
            heating=2.0,
            scalars={"dye": 0.25},
            momentum_flux=((0, at.x * (1 - at.x), 0), None, None),
            dt=-1e-7,
        )

    model = fs.Model(LINE, fs.Euler(scalars="dye"), sources=everything)
    state = fs.evolve(model, model.state(fs.Gas(rho=2, p=3, scalars={"dye": 0.1})), steps=3)
    t, gas = state.time, state.gather()
    noise = model.state(lambda at: fs.Gas(rho=2 + at.noise(7), p=1, scalars={"dye": 0})).rho - 2
    flux = X * (1 - X)
    assert t == pytest.approx(3e-7, 1e-4)
    np.testing.assert_allclose((gas.rho - 2) / t, 0.5, 1e-6)
    np.testing.assert_allclose((gas.p - 3) / t, 2 / 1.5, 1e-6)
    np.testing.assert_allclose((gas.scalars["dye"] - 0.1) / t, 0.25 / 2, 1e-6)
    np.testing.assert_allclose(gas.rho * gas.v[2] / t, noise, 1e-6)
    np.testing.assert_allclose(gas.rho * gas.v[1] / t, 24 * (flux - np.roll(flux, -1)), atol=1e-6)


class Brake(fs.Source):
    """A stiff drag, which remembers the time and the integral of the mean pressure."""

    rate: float

    def start(self, grid):
        return {"time": 0.0, "impulse": np.zeros(2)}

    def means(self, gas, at):
        return {"p": gas.p}

    def split(self, gas, at):
        fall = jnp.sin(at.t + at.dt) - jnp.sin(at.t)
        return dataclasses.replace(gas, v=gas.v * jnp.exp(-self.rate * fall))

    def renew(self, at):
        impulse = at.memory["impulse"] + at.dt * at.means["p"]
        return {"time": at.memory["time"] + at.dt, "impulse": impulse}


@pytest.mark.parametrize("rate", [2.0, 1e9])
def test_split_steps_and_memory(rate):
    model = line(Brake(rate))
    state = fs.evolve(model, model.state(MOVING), until=0.5)
    np.testing.assert_allclose(state.v[0], np.exp(-rate * np.sin(0.5)), 1e-13)
    assert state.step < 200
    assert state.memory["Brake"]["time"] == pytest.approx(0.5, 1e-14)
    np.testing.assert_allclose(state.memory["Brake"]["impulse"], 1.5, 1e-13)


def test_memory_survives_a_restart_and_other_parameters_are_refused(tmp_path):
    model = line(Brake(2.0))
    fs.run(model, WAVY, until=0.1, directory=tmp_path)
    resumed = fs.run(model, WAVY, until=0.2, directory=tmp_path).state
    whole = fs.evolve(model, fs.evolve(model, model.state(WAVY), until=0.1), until=0.2)
    assert_same((resumed.gather(), resumed.memory), (whole.gather(), whole.memory))
    with pytest.raises(ValueError, match="Brake"):
        fs.run(line(Brake(3.0)), WAVY, until=0.3, directory=tmp_path)


class Smoothed(fs.Source):
    def fields(self, gas, at):
        return {"rho": at.convolve(gas.rho, lambda kx, ky, kz: jnp.exp(-0.01 * kx**2))}

    def means(self, gas, at):
        return {"rho": gas.rho}

    def __call__(self, gas, at):
        return fs.Rates(acceleration=(0, 0, jnp.roll(at.fields["rho"], 2, 0) - at.means["rho"]))


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=slow)])
def test_fields_and_means(dtype):
    pull = after(line(Smoothed(), dtype=dtype), WAVY, until=1e-8).v[2] / 1e-8
    wanted = np.exp(-0.04 * pi**2) * np.roll(WAVY.rho - 2, 2)
    np.testing.assert_allclose(pull, wanted, atol=1e-6)


@slow
def test_an_emf_moves_the_field_and_keeps_it_free_of_divergence():
    def battery(gas, at):
        return fs.Rates(emf=(0, 0, jnp.sin(2 * pi * at.x) * gas.rho))

    model = fs.Model(fs.Grid((12, 10)), fs.MHD(), sources=battery)
    state = fs.evolve(model, model.state(swirl(True)), steps=20)
    assert state.div_B() < 1e-14


@slow
def test_sources_act_in_steps_that_need_care():
    def rarefaction(at):
        return fs.Gas(rho=1, p=1e-6, v=(np.where(at.x < 0.5, -20, 20), 0, 0))

    def feed(gas, at):
        return fs.Rates(momentum=(0, 0, 1e-3 * gas.rho))

    model = line(feed, Brake(0.0), fs.Viscosity(1e-4), fs.SelfGravity(1e-3))
    state = fs.evolve(model, model.state(rarefaction), until=0.02)
    assert any(state.repairs)
    assert state.memory["Brake"]["time"] == pytest.approx(0.02, 1e-14)
    assert state.totals()["momentum_z"] == pytest.approx(2e-5, 1e-12)


def giving(**rates):
    return lambda gas, at: fs.Rates(**rates)


class Forgetful(fs.Source):
    def start(self, grid):
        return {"a": 1.0}

    def renew(self, at):
        return {"b": 1.0}


class Rolling(fs.Source):
    def fields(self, gas, at):
        return {"a": jnp.roll(gas.rho, 1, 0)}


class Sliding(fs.Source):
    def split(self, gas, at):
        return dataclasses.replace(gas, p=jnp.roll(gas.p, 1, 0))


class Listing(fs.Source):
    def means(self, gas, at):
        return gas.rho


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (fs.Viscosity, r"make one, as in Viscosity\("),
        ("gravity", "a function f"),
        (lambda gas, at: gas, r"must return an fs\.Rates, not Gas"),
        (lambda gas: None, "argument"),
        (lambda gas, at: fs.Rates(heating=np.exp(gas.p)), r"jax\.numpy"),
        (lambda gas, at: fs.Rates(heating=1 if at.t < 1 else 0), r"jnp\.where"),
        (lambda gas, at: fs.Rates(heating=gas.p * X), "array of the whole grid"),
        (giving(heating=X), "array of the whole grid"),
        (lambda gas, at: fs.Rates(heating=gas.v), "a value for each cell"),
        (lambda gas, at: fs.Rates(acceleration=gas.p), "three components"),
        (giving(acceleration=(0, -1)), "three components"),
        (giving(emf=(0, 0, 1)), "no magnetic field"),
        (giving(scalars={"dye": 1}), "'dye'"),
        (Sliding(), r"split sees one cell"),
        (Drag(np.array(1j)), "only real arrays"),
        (Drag(jax.random.key(0)), "only real arrays"),
        (lambda gas, at: fs.Rates(dt=jnp.roll(gas.p, 1, 0)), "own gas"),
        (lambda gas, at: fs.Rates(dt=at.dt), "own gas"),
        (lambda gas, at: fs.Rates(heating=at.poisson(gas.rho)), "only in the `fields`"),
        (Forgetful(), "keep the names"),
        (Rolling(), r"cannot use jnp\.roll"),
        (Listing(), "dict"),
        (fs.Resistivity(1), r"needs fs\.MHD"),
        pytest.param(fs.Turbulence(1, 1), "compressive=1", marks=slow),
        (fs.Turbulence(1, 1, compressive=1, band=(1, 12)), "cannot resolve"),
        (fs.Turbulence(1, 1, compressive=1, band=(1.2, 1.8)), "no mode"),
        (fs.SelfGravity(isolated="yes"), "True or False"),
        (fs.SelfGravity(isolated=(True, False)), "True or False"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        after(line(source), MOVING, steps=1)


@pytest.mark.parametrize(
    "source", [giving(heating=1), fs.Conduction(1), fs.Cooling([1, 2], [1, 2])]
)
def test_an_isothermal_gas_has_no_heat(source):
    with pytest.raises(ValueError, match="isothermal"):
        fs.Model(LINE, fs.Euler(sound_speed=1), sources=source).explain()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fs.Gravity(), "either"),
        (lambda: fs.Gravity(-1), "three components"),
        (lambda: fs.Gravity(lambda at: at.x), "potential="),
        (lambda: fs.Gravity(potential=3), r"f\(at\)"),
        (lambda: fs.PointMass(-1), "GM must be at least 0"),
        (lambda: fs.SelfGravity(np.nan), "G must be a finite"),
        (lambda: fs.Viscosity(-1), "diffusivity of Viscosity"),
        (lambda: fs.Cooling([1, 2], [1]), "one length"),
        (lambda: fs.Cooling([4, 5], [-22, -21]), "logarithms"),
        (lambda: fs.Turbulence(0, 1), "power"),
        (lambda: fs.Turbulence(1, 1, band=3), "band"),
        (lambda: fs.Turbulence(1, 1, compressive=2), "share"),
        (lambda: fs.Turbulence(1, 1, seed=0.5), "seed"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
