"""Runs `CASE:BACKEND[:gpu|xla]` arguments with sources, and compares each with one device."""

import contextlib
import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np
from gpu_host import as_card
from helpers import assert_same, physics, swirl
from parallel_cases import Alone

import fluidshard as fs
from fluidshard import compilation
from fluidshard.domain import Setup
from fluidshard.stepper import stepper

TABLE = np.geomspace(0.1, 10, 7)
COOLING = fs.Cooling(TABLE, 0.3 * np.sqrt(TABLE) + np.sin(TABLE) ** 2, heating=0.2)
WALLS = {"x": (fs.reflecting, fs.outflow), "y": (fs.outflow, fs.reflecting)}


def own(gas, at):
    smoothing = jnp.roll(gas.p, 2, 0) - gas.p
    heating = smoothing + jnp.interp(gas.rho, TABLE, np.cos(TABLE)) * jnp.exp(-at.t) * gas.p**0.7
    return fs.Rates(heating=heating, acceleration=(0, at.noise(1), at.x), dt=0.05 * gas.rho)


def special(gas, at):
    return fs.Rates(heating=jax.scipy.special.gammaln(1 + jnp.roll(gas.p, 1, 0)))


def wind(gas, at):
    gust = 1 + 0.3 * jnp.sin(9 * at.t + 2 * np.pi * at.y)
    field = {} if gas.B is None else {"B": gas.B, "A": (0.1 * gust, 0, 0.05 * gust)}
    return fs.Gas(rho=gust, p=gas.p, v=(gust, gas.v[1], 0), **field)


def diffusion():
    return [fs.Viscosity(0.02), fs.Conduction(lambda gas, at: 0.02 / gas.rho), fs.Resistivity(0.02)]


CASES = {  # magnetic, cells, sources, options
    "line": (
        False,
        (41,),
        [own, COOLING, fs.Gravity((-1, 0, 0)), fs.Turbulence(0.3, 0.1, compressive=1)],
        {"boundaries": {"x": (wind, fs.reflecting)}},
    ),
    "plane": (
        True,
        (17, 13),
        [own, fs.PointMass(0.1, (0.3, 0.4, 0), 0.2), COOLING, *diffusion()],
        {"boundaries": WALLS},
    ),
    "driven": (False, (19, 14), [fs.Turbulence(0.3, 0.1, compressive=0.4)], {}),
    "stirred": (True, (11, 8, 9), [fs.Turbulence(0.3, 0.1), *diffusion()], {"dtype": "float32"}),
    "windy": (True, (17, 13), [], {"boundaries": {"x": wind, "y": (fs.reflecting, wind)}}),
    "tunnel": (True, (9, 8, 10), [], {"boundaries": {"x": (wind, fs.diode), "z": wind}}),
    "special": (False, (17, 13), [special, COOLING], {"boundaries": WALLS}),
    "heavy": (False, (18, 13), [fs.SelfGravity(0.5)], {}),
    "rod": (False, (41,), [fs.SelfGravity(0.5)], {"boundaries": fs.reflecting}),
    "cube": (False, (13, 12, 10), [fs.SelfGravity(0.5)], {}),
    "cloud": (False, (9, 11, 7), [fs.SelfGravity(0.5)], {"boundaries": fs.outflow}),
}


def check(case, backend, how):
    magnetic, cells, sources, options = CASES[case]

    def evolved(**more):
        model = fs.Model(fs.Grid(cells), physics(magnetic), sources=sources, **options, **more)
        return model, fs.evolve(model, fs.evolve(model, model.state(initial), steps=3), until=0.15)

    def initial(at):
        gas = swirl(magnetic)(at)
        return dataclasses.replace(gas, rho=gas.rho + 0.05 * at.noise(3))

    with as_card() if how == "gpu" else contextlib.nullcontext():
        model, state = evolved(parallel=backend, kernel="xla" if how == "xla" else "auto")
        told = model.explain()
    assert told.fused == (how != "xla" and not isinstance(backend, fs.AutoShard))
    wanted = evolved(parallel=Alone())[1]
    exact = told.fused and "transforms" not in told and "by XLA" not in told
    eps = np.finfo(state.dtype).eps
    assert_same(state.gather(), wanted.gather(), 0 if exact else 1e3 * eps)
    assert_same(state.memory, wanted.memory)
    assert state.step == wanted.step
    assert state.div_B() < 100 * eps
    if not isinstance(backend, fs.MPI):
        check_transposes(model, told)


def check_transposes(model, told):
    """On these splits, each of two stages makes one transpose there and one back."""
    hlo = compilation.on_this_process(stepper(Setup.of(model))).advance.as_text()
    assert "all-gather" not in hlo
    assert "warning" not in told
    if "transforms" in told and model.grid.ndim > 1:
        assert "1 per stage, with 2 transposes" in told, told
        assert len(told.collectives.get("all-to-all", ())) == 4, told


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        case, backend, how = [*argument.split(":"), ""][:3]
        print(argument, flush=True)
        check(case, eval(backend, vars(fs)), how)
