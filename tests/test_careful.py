"""Steps with care give one answer, however they are run."""

from pathlib import Path

import jax
import numpy as np
import pytest
from careful_cases import STEPS, compare, start
from gpu_host import as_card
from launch import python
from schemes import solve

import fluidshard as fs
from fluidshard import problems

slow = pytest.mark.slow
RUNNER = Path(__file__).with_name("careful_cases.py")


@pytest.mark.parametrize(
    "cases",
    [
        "line:ShardMap(3)",
        pytest.param("plane:ShardMap(split=(2,2)) plane:AutoShard(2)", marks=slow),
        pytest.param("torus:ShardMap(split=(2,2)) ring:ShardMap(4) line:AutoShard(3)", marks=slow),
        pytest.param("box:ShardMap(split=(1,2,2))", marks=slow),
    ],
)
def test_devices_of_one_process(cases):
    python(RUNNER, *cases.split(), devices=4)


@slow
@pytest.mark.parametrize(("ranks", "case"), [(3, "line:MPI()"), (2, "plane:MPI()")])
def test_several_processes(ranks, case):
    python(RUNNER, case, ranks=ranks)


@slow
@pytest.mark.parametrize("case", ["line", "plane"])
def test_xla_agrees(case):
    compare(*(fs.evolve(*start(case, kernel=k), steps=STEPS) for k in ("xla", "fused")), 1e-9)


@slow
@pytest.mark.parametrize("case", ["line", "plane", "box"])
def test_the_gpus_kernels_have_the_bits_of_the_cpu(case):
    with as_card():
        state = fs.evolve(*start(case), steps=STEPS)
    compare(state, fs.evolve(*start(case), steps=STEPS))


@slow
@pytest.mark.parametrize("case", ["line", "plane"])
def test_under_jit(case):
    model, first = start(case)
    compare(*(f(model, first, steps=STEPS) for f in (jax.jit(fs.evolve), fs.evolve)))


@slow
@pytest.mark.parametrize(
    ("problem", "needed"),
    [(problems.low_beta_blast(64), "first_order_cells"), (problems.noh(48), "entropy_cells")],
    ids=["blast", "noh"],
)
def test_in_float32(problem, needed):
    state, wanted = (solve(problem, dtype=dtype)[1] for dtype in ("float32", "float64"))
    assert state.dtype == np.float32
    assert state.gather().p.min() > 0
    assert getattr(state.repairs, needed) > 0
    for name in ("rho", "p"):
        single, double = (getattr(s.gather(), name) for s in (state, wanted))
        assert abs(single - double).mean() < 0.01 * double.mean()
