"""One answer on any backend, device count and rank count."""

import itertools
import time
from pathlib import Path

import pytest
from launch import python, script
from parallel_cases import CASES

from fluidshard.parallel.layout import choose_split, split_for

RUNNER = Path(__file__).with_name("parallel_cases.py")


@pytest.mark.parametrize(
    "cases",
    [
        "line:ShardMap(7) ring:ShardMap(5) plane:ShardMap(6) torus:ShardMap(3) plain:ShardMap(4)",
        pytest.param("box:ShardMap(split=(2,2,2)) cube:ShardMap(2)", marks=pytest.mark.slow),
        pytest.param("even:ShardMap(4) plane:ShardMap(split=[8])", marks=pytest.mark.slow),
        "line:AutoShard(8) ring:AutoShard(3) plane:AutoShard(4)",
        pytest.param(
            "even:AutoShard(split=(2,2)) cube:AutoShard(split=(2,2,2)) ring:AutoShard(1)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_devices_of_one_process(cases):
    python(RUNNER, *cases.split(), devices=8)


@pytest.mark.parametrize(
    ("ranks", "devices", "cases"),
    [
        pytest.param(4, 1, "plane:MPI(split=(2,2)) line:MPI()", marks=pytest.mark.slow),
        (3, 1, "box:MPI() ring:MPI(direct=False)"),
        (2, 2, "plane:ShardMap()"),
        pytest.param(2, 2, "ring:AutoShard() torus:MPI()", marks=pytest.mark.slow),
    ],
)
def test_several_processes(ranks, devices, cases):
    python(RUNNER, *cases.split(), ranks=ranks, devices=devices)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("backend", ["ShardMap", "AutoShard", "MPI"])
def test_every_case_on_every_count(backend, case):
    if backend == "MPI":
        for ranks in range(1, 5):
            python(RUNNER, f"{case}:MPI()", ranks=ranks)
    else:
        counts = range(1, 9) if backend == "ShardMap" else (2, 3, 8)
        fits = [n for n in counts if n != 7 or max(CASES[case][1]) >= 14]
        python(RUNNER, *(f"{case}:{backend}({n})" for n in fits), devices=8)


def test_the_split_sends_the_least():
    wraps = (True,) * 3
    assert choose_split((128, 128, 128), wraps, 2) == (2, 1, 1)
    assert choose_split((128, 128, 128), wraps, 64) == (4, 4, 4)
    assert choose_split((16, 1024, 16), wraps, 8) == (1, 8, 1)
    assert choose_split((100, 100, 1), (True, False, True), 2) == (1, 2, 1)
    for given, message in (((2, 3), "product is 4"), ((1, 1, 4), "cannot be cut")):
        with pytest.raises(ValueError, match=message):
            split_for((8, 8, 1), wraps, 4, given)


def test_what_cannot_be_split_is_refused_or_explained():
    script(
        """
        import jax, jax.numpy as jnp, numpy as np, pytest, fluidshard as fs
        from helpers import after, assert_same, swirl

        def model(cells, **options):
            return fs.Model(fs.Grid(cells), fs.Euler(), **options)

        with pytest.raises(ValueError, match="a block 1 thick, but the methods reach 2"):
            model(6, parallel=fs.ShardMap(4)).explain()
        assert model(9).explain().split == (2,)
        for gas in (lambda at: at.x / at.x.mean(), lambda at: np.random.uniform(1, 2, at.x.shape)):
            with pytest.raises(ValueError, match="block by block"):
                model(64).state(lambda at: fs.Gas(rho=gas(at), p=1))

        def reversed_twice(q, axis):
            return (jnp.flip(jnp.sort(q, axis), axis) * 0 + q,) * 2

        with pytest.raises(ValueError, match="may read cells anywhere"):
            model(64, reconstruction=reversed_twice).explain()
        auto = model(64, reconstruction=reversed_twice, parallel=fs.AutoShard())
        assert "`sort` in your methods causes an all-gather" in auto.explain()
        plain = model(64, reconstruction=fs.constant)
        assert_same(after(auto, swirl(False), steps=3), after(plain, swirl(False), steps=3), 1e-13)
        told = plain.explain()
        assert (told.messages_per_step, len(told.collectives["all-reduce"])) == (4, 1)
        assert told.bytes_per_step == sum(told.collectives["collective-permute"]) == 4 * 5 * 8
        traced = jax.jit(lambda s: fs.evolve(plain, s, steps=3))(plain.state(swirl(False)))
        assert_same(traced.gather(), after(plain, swirl(False), steps=3))
        """,
        devices=4,
    )


def test_ranks_hold_parts_and_groups_of_ranks_run_apart(tmp_path):
    script(
        """
        import dataclasses, numpy as np, pytest, fluidshard as fs
        from mpi4py.MPI import COMM_WORLD as world

        problem = fs.problems.sod(40)
        state = problem.model().state(problem.initial)
        with pytest.raises(RuntimeError, match="state.gather.*state.local"):
            state.rho
        figure = fs.plot(state)
        np.testing.assert_array_equal(figure.axes[0].lines[0].get_ydata(), [1] * 20 + [0.125] * 20)
        figure.savefig(f"{world.rank}.png")
        with pytest.raises(ValueError, match="pressure p is -1 in cell .39."):
            problem.model().state(lambda at: fs.Gas(rho=1, p=np.where(at.x > 0.98, -1, 1)))
        with pytest.raises(ValueError, match="the same on every process"):
            problem.model().state(fs.Gas(rho=np.random.uniform(1, 2, 40), p=1))
        if world.rank == 2:
            state.fields["energy"] = state.fields["energy"].at[1].set(np.nan)
        with pytest.raises(fs.UnphysicalError, match="pressure p is nan in cell .27."):
            fs.evolve(problem.model(), state, steps=1)

        model = problem.model(parallel=fs.MPI(world.Split(world.rank // 2)))
        state = fs.evolve(model, model.state(problem.initial), steps=5 + 20 * (world.rank // 2))
        results = world.allgather((int(state.step), model.explain().split))
        assert results == [(5, (2,))] * 2 + [(25, (1,))]
        """,
        ranks=3,
        cwd=tmp_path,
    )
    assert [path.name for path in tmp_path.iterdir()] == ["0.png"]


FAILURES = {
    "raise ValueError('boom')": "boom",
    "sys.exit()": "rank 1 has exited",
    "os.kill(os.getpid(), 9)": "",
}


@pytest.mark.parametrize(
    ("backend", "failure"),
    [
        pytest.param(
            b, f, marks=[pytest.mark.slow] * (b != "MPI" and (b, f[:5]) != ("ShardMap", "raise"))
        )
        for b, f in itertools.product(["MPI", "ShardMap", "AutoShard"], FAILURES)
    ],
)
def test_one_ranks_failure_ends_the_job(backend, failure):
    result = script(
        f"""
        import os, sys, time, fluidshard as fs
        problem = fs.problems.sod(40)
        model = problem.model(parallel=fs.{backend}())
        state = fs.evolve(model, model.state(problem.initial), steps=1)
        if model.parallel.process == 1:
            print("at", time.time(), flush=True)
            {failure}
        fs.evolve(model, state, steps=10**9)
        """,
        ranks=2,
        check=False,
    )
    assert result.returncode != 0
    assert FAILURES[failure] in result.stderr
    assert time.time() - float(result.stdout.split("at ")[1].split()[0]) < 10


def test_doctor_and_run_speak_once(tmp_path):
    doctor = python("-m", "fluidshard", "doctor", ranks=2).stdout
    for words in ("rank 0: host", "rank 1: host", "halo exchange: ok", "MPI on 2 processes"):
        assert doctor.count(words) == 1
    assert "MPI library: MPICH" in doctor
    run = python("-m", "fluidshard", "run", "sod", "--cells", "40", ranks=2, cwd=tmp_path).stdout
    assert run.count("updates per second") == 1
    assert (tmp_path / "sod.png").exists()
