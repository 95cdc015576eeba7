"""The GPU kernels, checked without a card."""

import itertools
import re
from pathlib import Path

import gpu_host
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gpu_host import as_card
from helpers import after, assert_same, physics, swirl
from launch import python

import fluidshard as fs
from fluidshard import options, programs
from fluidshard.domain import Setup
from fluidshard.stencil.cpu import memory
from fluidshard.stencil.gpu import check, launch, schedule
from fluidshard.stencil.gpu.program import GpuProgram
from fluidshard.stencil.graph import Results
from fluidshard.stencil.passes import Box
from fluidshard.stencil.trace import trace
from fluidshard.stepper import stepper

HERE = Path(__file__).parent
MIXED = {"x": (fs.reflecting, fs.outflow), "y": (fs.outflow, fs.reflecting)}


def compare(magnetic, cells, **choices):
    def result(kernel):
        model = fs.Model(fs.Grid(cells), physics(magnetic), kernel=kernel, **choices)
        return after(model, swirl(magnetic), steps=3), model.explain()

    with as_card(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "_SLAB", 1)
        patch.setattr(schedule, "_BAND", 1)
        gas, explanation = result("fused")
    assert "NVIDIA" in explanation
    assert_same(gas, result("xla")[0], 200 * np.finfo(gas.rho.dtype).eps)
    return gas, result


@pytest.mark.parametrize(
    ("magnetic", "cells", "choices"),
    [
        (True, (33, 18, 19), {"boundaries": MIXED}),
        (False, (37, 21), {"dtype": "float32", "boundaries": MIXED}),
    ],
)
def test_the_kernels_agree_with_xla_and_have_the_bits_of_the_cpu(magnetic, cells, choices):
    gas, result = compare(magnetic, cells, **choices)
    assert_same(gas, result("fused")[0])


def schemes():
    names = (options.NAMED[kind] for kind in ("riemann", "reconstruction", "integrator"))
    for magnetic, *methods in itertools.product((False, True), *names):
        if methods[0] != ("hllc" if magnetic else "hlld"):
            yield (
                magnetic,
                dict(zip(("riemann", "reconstruction", "integrator"), methods, strict=True)),
            )


@pytest.mark.parametrize(
    ("magnetic", "methods"),
    [
        (True, {"riemann": "hll", "integrator": "rk2"}),
        (False, {"riemann": "rusanov", "reconstruction": "constant"}),
    ],
)
def test_the_other_methods(magnetic, methods):
    compare(magnetic, 150, **methods)


@pytest.mark.slow
@pytest.mark.parametrize(("magnetic", "methods"), list(schemes()), ids=str)
def test_every_scheme(magnetic, methods):
    compare(magnetic, (9, 7, 18), boundaries=MIXED, **methods)


@pytest.mark.slow
def test_halos_go_between_devices_and_ranks():
    python(HERE / "parallel_cases.py", "plane:ShardMap(4):gpu", devices=4)
    python(HERE / "parallel_cases.py", "line:MPI():gpu", ranks=2)


def test_a_stray_access_is_noticed():
    def short(kernel, operands, results, lent):
        return gpu_host.run(kernel, [operands[0], operands[1][:1], *operands[2:]], results, lent)

    stencil = trace(lambda b, *_: Results(maxima=[b[0][0]]), blocks=[1], axes=[0], dtype=float)
    with pytest.raises(AssertionError, match="outside a buffer"), as_card(short):
        program = GpuProgram([stencil], (9, 1, 1), Box())
        block, extent = program.pack([jnp.ones((9, 1, 1))]), jnp.array([9, 1, 1], np.int32)
        jax.block_until_ready(program.apply(stencil, [block], [], np.zeros(1), extent))


def test_the_schedule_solves_each_face_once_and_its_ptx_rounds_every_operation():
    codes = []

    def recording(kernel, operands, results, lent):
        codes.append(launch.ptx(kernel, len(operands) + len(results) - len(lent), ()))
        return [jnp.zeros(r.shape, r.dtype) for r in results]

    with as_card(recording):
        engine = stepper(Setup.of(fs.Model(fs.Grid((256,) * 3), fs.MHD(), dtype="float32")))
        program, place = engine.program, engine.place
        block = jax.ShapeDtypeStruct(program.frame.shape(8), np.float32)
        jax.eval_shape(
            lambda b, extent: program.apply(
                engine.stencils.stages[1], [b, b], place.profiles, np.ones(2), extent, [b]
            ),
            block,
            place.extent,
        )
    stage = program.schedules[1]
    roots = sum(node.op == "sqrt" for node in stage.stencil.nodes)
    assert sum(code.count("sqrt.rn.f32") for code in codes[:2]) <= roots + 6
    assert (len(stage.kernels), len(stage.level)) == (2, 21)
    assert not re.search(r"fma\.|approx|div\.full|\.ftz", "".join(codes))
    assert all(".target sm_70" in code for code in codes)


def test_fields_of_more_than_two_billion_values():
    """Only the planes at the far end are touched, so the memory is never really taken."""
    cells, halo = (1300, 1290, 1290), Box((-1, 0, 0), (1, 0, 0))

    def function(blocks, *_):
        return Results([[jnp.roll(blocks[0][0], 1, 0) + 1]])

    stencil = trace(function, blocks=[1], axes=[0, 1, 2], dtype=np.float32, ghosts=(0, 1))
    program = GpuProgram([stencil], cells, halo)
    assert np.prod(program.frame.size) > 2**31
    plane = np.random.default_rng(0).random((1, 1, *program.frame.size[1:]), np.float32)
    last, extent = program.frame.index(0, cells[0] - 1), jnp.array(cells, np.int32)

    def run(plane):
        block = memory.empty(program.frame.shape(1), plane)
        block = program.paste(block, 0, np.int32([last]), [plane])
        into = [memory.empty(block.shape, block)]
        (made,), *_ = program.apply(stencil, [block], [], np.zeros(1), extent, into)
        return program.cut(made, 0, np.int32([last + 1]), (1,))[0]

    with as_card():
        np.testing.assert_array_equal(jax.jit(run)(plane)[..., :1290], plane[..., :1290] + 1)


def broken(*_):
    raise RuntimeError("no such target\nand more")


def wrong(kernel, *arguments):
    results = gpu_host.run(kernel, *arguments)
    return [r * 1.000001 for r in results] if kernel.name == "halo_cut" else results


@pytest.mark.parametrize(("launcher", "cause"), [(broken, "no such target"), (wrong, "disagrees")])
def test_a_card_that_fails_its_check_is_left_to_xla(launcher, cause, recwarn):
    check.fault.cache_clear()
    programs._say_once.cache_clear()
    with as_card(launcher, checked=True):
        models = [fs.Model(fs.Grid(n), fs.Euler()) for n in (40, 50)]
        assert all(cause in model.explain() for model in models)
        assert after(models[0], swirl(False), steps=2).p.min() > 0
        with pytest.raises(ValueError, match=cause):
            fs.Model(fs.Grid(40), fs.Euler(), kernel="fused").explain()
    assert [cause in str(warning.message) for warning in recwarn] == [True]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_sound_card_passes_its_check(dtype):
    check.fault.cache_clear()
    with as_card(checked=True):
        assert "NVIDIA" in fs.Model(fs.Grid(40), fs.MHD(), dtype=dtype).explain()


@pytest.mark.cuda
def test_the_step_compiles_for_h100s_within_its_limits():
    output = python(HERE.parent / "benchmarks" / "gpu.py", "--compile-only").stdout
    assert "on each of 4 H100" in output
    assert "MISSED" not in output
