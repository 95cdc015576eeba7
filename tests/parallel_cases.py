"""Runs `CASE:BACKEND[:gpu]` arguments, and compares each with one device. Tests launch it."""

import contextlib
import dataclasses
import math
import re
import sys

import jax
import numpy as np
from gpu_host import as_card
from helpers import assert_same, physics, swirl

import fluidshard as fs
from fluidshard import compilation
from fluidshard.domain import Setup
from fluidshard.stepper import stepper

MIXED = {"x": (fs.reflecting, fs.outflow), "y": (fs.outflow, fs.reflecting)}
CASES = {  # magnetic, cells, options
    "line": (True, (41,), {"boundaries": {"x": MIXED["x"]}}),
    "ring": (False, (43,), {"integrator": fs.rk2, "dtype": "float32"}),
    "plane": (True, (17, 13), {"boundaries": MIXED}),
    "torus": (True, (19, 23), {}),
    "even": (False, (64, 48), {"boundaries": {"y": fs.reflecting}}),
    "box": (True, (11, 7, 5), {"boundaries": MIXED}),
    "cube": (False, (5, 11, 7), {"boundaries": {"z": (fs.outflow, fs.reflecting)}}),
    "plain": (False, (17, 13), {"boundaries": MIXED, "kernel": "xla"}),
}


class Alone(fs.Backend):
    """A backend from the documented protocol alone: one block, on this process's first device."""

    def layout(self, cells, periodic):
        return fs.Layout.balanced(cells, periodic, (1, 1, 1))

    def devices(self, layout):
        return {0: jax.local_devices()[0]}

    def assemble(self, layout, pieces):
        return jax.device_put(pieces[0], jax.local_devices()[0])

    def pieces(self, layout, array):
        return [array]

    def map(self, layout, function):
        return function

    def exchange(self, layout, axis, down, up):
        return down, up

    def maximum(self, layout, value):
        return value

    def total(self, layout, value):
        return value

    def share(self, value):
        return [value]


def check(case, backend, alone):
    magnetic, cells, options = CASES[case]

    def initial(at):
        gas = swirl(magnetic)(at)
        return dataclasses.replace(
            gas, rho=gas.rho + 0.05 * at.noise(3) + 0.1 * jax.numpy.exp(at.x)
        )

    models = [
        fs.Model(fs.Grid(cells), physics(magnetic), parallel=b, **options) for b in (backend, alone)
    ]
    state, wanted = (
        fs.evolve(m, fs.evolve(m, m.state(initial), steps=3), until=0.25) for m in models
    )
    exact = models[0].explain().fused
    assert_same(state.gather(), wanted.gather(), 0 if exact else 1e4 * np.finfo(state.dtype).eps)
    assert state.step == wanted.step
    assert state.div_B() < 1e-13
    assert math.isclose(state.totals()["energy"], wanted.totals()["energy"], rel_tol=1e-6)
    whole = state.gather()
    for where, gas in state.local():
        np.testing.assert_array_equal(gas.p, whole.p[where])
    assert_same(models[0].state(whole).gather(), models[1].state(whole).gather())
    if backend.processes == 1:
        assert_same([state.rho, state.p], [whole.rho, whole.p])
        assert_same(fs.evolve(models[1], state, steps=0).gather(), whole)
    if not isinstance(backend, fs.MPI):
        check_collectives(models[0])


def check_collectives(model):
    """The compiled loop holds only permutes of a few planes, and reductions of scalars."""
    engine = stepper(Setup.of(model))
    hlo = compilation.on_this_process(engine).advance.as_text()
    assert not re.search("all-gather|all-to-all|reduce-scatter|collective-broadcast", hlo)
    assert set(re.findall(r"= f\d\d\[([\d,]*)\]\S* all-reduce\(", hlo)) <= {"", "1"}
    permutes = re.findall(r"= f\d\d\[([\d,]*)\]\S* collective-permute\(", hlo)
    assert bool(permutes) == (engine.setup.domain.layout.count > 1)
    if model.grid.cells == CASES["even"][1]:  # where a block is much thicker than a halo
        # Where AutoShard pads a periodic axis, the wrap has to cross the padding.
        padding = engine.layout.capacity[0] - engine.layout.cells[0]
        for shape in permutes:
            assert sorted(int(n) for n in shape.split(",")[-3:])[1] <= max(3, padding), shape
    if engine.program.in_place:
        shape = ",".join(map(str, engine.program.frame.shape(len(model.physics.fields))))
        assert not re.search(rf"\[{shape}\]\S* copy\(", hlo)


if __name__ == "__main__":
    one = Alone()
    for argument in sys.argv[1:]:
        case, backend, *card = argument.split(":")
        print(argument, flush=True)
        with as_card() if card else contextlib.nullcontext():
            check(case, eval(backend, vars(fs)), one)
