"""Ensembles for the tests to launch on three ranks: `ensemble_cases.py NAME...`."""

import os
import signal
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from mpi4py import MPI

import fluidshard as fs

WORLD = MPI.COMM_WORLD
SOD = fs.problems.sod(24)


def tube(model=None, steps=4):
    model = model or SOD.model()
    return fs.evolve(model, model.state(SOD.initial), steps=steps)


def wait_for(name):
    """Without entering MPI, or letting go of the interpreter for long."""
    deadline = time.monotonic() + 60
    while not Path(name).exists():
        assert time.monotonic() < deadline


def on_second_rank(error):
    if fs.MPI().process == 1:
        raise error


def unlike_jobs():
    whole = SOD.model()
    wanted = tube(whole).gather().rho
    jobs = [tube, lambda: 1 / 0, lambda: jax.numpy.arange(3), lambda: tube(whole), fs.MPI, tube]
    results = fs.ensemble(jobs, ranks=[1, 1, 1, 1, 1, 2])
    assert [error.index for error in results.errors] == [1, 3, 4]
    assert isinstance(results[1].error, ZeroDivisionError)
    assert "1 / 0" in results[1].traceback
    assert results[2].tolist() == [0, 1, 2]
    assert "make it inside the member" in str(results[3])
    assert "cannot be sent" in str(results[4])
    for state in (results[0], results[5]):
        assert np.array_equal(state.rho, wanted)
    assert len(set(WORLD.allgather(repr(results)))) == 1
    assert results.process == WORLD.rank
    later = fs.evolve(SOD.model(), results[5], steps=2)
    assert later.domain.backend.processes == 3
    assert np.array_equal(later.gather().rho, tube(whole, 6).gather().rho)


def a_busy_rank_holds_nobody_up():
    def member(case):
        wait_for("last") if case == 0 else Path("last" if case == 9 else "other").touch()
        return WORLD.rank

    ranks = fs.ensemble(member, range(10))
    assert ranks[:3] == [0, 1, 2]
    assert 0 not in ranks[1:]


def groups_run_side_by_side():
    def member(case):
        Path(f"began-{case}").touch()
        wait_for(f"began-{1 - case}")
        return fs.MPI().share(WORLD.rank)

    assert fs.ensemble(member, [0, 1], ranks=[1, 2]) == [[2], [0, 1]]
    assert fs.ensemble(lambda _: fs.MPI().processes, range(3), ranks=2) == [2, 2, 2]
    assert fs.ensemble([lambda: fs.MPI().processes], ranks=8) == [3]


def one_rank_of_a_group_fails():
    def in_a_run():
        callbacks = [(fs.Every(steps=2), lambda _: on_second_rank(KeyError("callback")))]
        fs.run(SOD.model(), SOD.initial, until=0.1, directory="failing", callbacks=callbacks)

    def swallowed():
        if fs.MPI().process == 0:
            for _ in range(2):
                with pytest.raises(RuntimeError, match="rank 1 has left"):
                    tube()

    jobs = [
        lambda: (on_second_rank(KeyError("before")), tube()),
        lambda: (tube(), on_second_rank(SystemExit("after"))),
        in_a_run,
        swallowed,
        fs.ShardMap,
        lambda: fs.MPI(WORLD),
        lambda: int(tube().step),
    ]
    *errors, steps = fs.ensemble(jobs, ranks=2)
    told = ["rank 1: KeyError", "after", "callback", "has left|left it", "fs.MPI", "spans others"]
    for error, words in zip(errors, told, strict=True):
        with pytest.raises(fs.MemberError, match=words):
            raise error
    assert steps == 4


def a_resubmission_skips_what_is_finished():
    def member(case):
        return case, time.time() / Path("mended").exists() if case == 1 else time.time()

    first = fs.ensemble(member, [0, 1, 2], directory="kept")
    assert first.exit_status == 1
    Path("mended").touch()
    second = fs.ensemble(member, [3, 2, 1, 0], directory="kept", ranks=2)
    assert [case for case, _ in second] == [3, 2, 1, 0]
    assert (second[3], second[1]) == (first[0], first[2])
    with pytest.raises(OSError, match="cannot write"):
        fs.ensemble(member, [0], directory="mended/inside")
    with pytest.raises(ValueError, match="rank 1 has other cases"):
        fs.ensemble(member, [WORLD.rank])


def a_signal_to_one_rank_stops_the_handing_out():
    def member(case):
        if case == 0 and fs.MPI().process == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return case

    results = fs.ensemble(member, range(3), ranks=2, directory="signalled")
    assert (results[0], len(results.errors), results.exit_status) == (0, 2, 75)


def members_write_their_own_output():
    def member(name):
        often = fs.Every(time=0.01)
        result = fs.run(SOD.model(), SOD.initial, until=0.02, directory=name, snapshots=often)
        fs.plot(result.state).savefig(f"{name}.png")
        fs.plot(name, movie=f"{name}.gif")
        return result

    wide, narrow = fs.ensemble(member, ["wide", "narrow"], ranks=[2, 1])
    assert np.array_equal(wide.state.rho, narrow.state.rho)
    assert np.array_equal(fs.open("wide").snapshots[-1].rho[...], narrow.state.rho)
    assert all(Path(f"{n}.{kind}").exists() for n in ("wide", "narrow") for kind in ("png", "gif"))


def a_rank_fails_while_the_other_is_under_jit():
    def member(failing):
        model = SOD.model()
        state = model.state(SOD.initial)
        if failing:
            on_second_rank(KeyError())
        return jax.jit(lambda state: fs.evolve(model, state, steps=3))(state).step

    failed, steps = fs.ensemble(member, [True, False], ranks=2)
    assert (type(failed.error), steps) == (KeyError, 3)


def shard_map_on_one_rank():
    assert fs.ensemble([lambda: int(tube(SOD.model(parallel=fs.ShardMap())).step)]) == [4]


def beside_jax_distributed():
    whole = SOD.model(parallel=fs.ShardMap())
    results = fs.ensemble([tube, tube, lambda: tube(whole), fs.ShardMap], ranks=[2, 1, 1, 1])
    assert [error.index for error in results.errors] == [2, 3]
    wanted = tube(whole).gather().rho
    assert all(np.array_equal(state.rho, wanted) for state in results[:2])


def each_rank_has_its_own_gpu():
    del os.environ["JAX_PLATFORMS"]  # which JAX has read by now

    def member(_):
        fs.MPI()
        return jax.config.read("jax_cuda_visible_devices"), os.environ["XLA_CLIENT_MEM_FRACTION"]

    assert fs.ensemble(member, range(3)) == [("0", "0.450"), ("0", "0.450"), ("1", "0.900")]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        if WORLD.rank == 0:
            print(name, flush=True)
