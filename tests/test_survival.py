"""Jobs that are killed, signalled and requeued, on changing backends."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import launch
import numpy as np
import pytest

import fluidshard as fs

JOB = Path(__file__).with_name("job.py")
BACKENDS = [
    ("MPI()", 2),
    ("ShardMap(split=(2,2))", None),
    ("MPI(split=(1,3))", 3),
    ("ShardMap(1)", None),
]


@contextlib.contextmanager
def running(directory, backend, ranks, until):
    """Gives the launcher and its ranks' process ids, once the job has written a new checkpoint."""
    before = set(directory.glob("checkpoint*"))
    line = launch.command(JOB, directory, backend, until, ranks=ranks)
    with subprocess.Popen(
        line, env=launch.environment(4), stdout=subprocess.PIPE, stdin=subprocess.DEVNULL
    ) as job:
        try:
            pids = [int(job.stdout.readline()) for _ in range(ranks or 1)]
            while set(directory.glob("checkpoint*")) <= before:
                assert job.poll() is None
                time.sleep(0.002)
            yield job, pids
            job.wait(60)
        finally:
            job.terminate()


def assert_same_output(directory, unbroken):
    ours, theirs = fs.open(directory), fs.open(unbroken)
    pairs = [(ours.checkpoints[-1], theirs.checkpoints[-1])]
    pairs += [
        p
        for name, files in theirs.series.items()
        for p in zip(ours.series[name], files, strict=True)
    ]
    for a, b in pairs:
        assert (a.time, a.step) == (b.time, b.step)
        for name in b.names:
            np.testing.assert_array_equal(getattr(a, name), getattr(b, name))
    assert list(ours.history) == list(theirs.history)
    for name, column in theirs.history.items():
        exact = name in ("step", "time", "dt", "div_B")
        np.testing.assert_allclose(ours.history[name], column, 0, 0 if exact else 1e-14)
    assert not list(directory.glob(".partial*"))


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_killed_jobs_end_with_the_unbroken_output(tmp_path, kills):
    directory, moments, mid_write = tmp_path / "run", random.Random(0), 0
    for kill in range(kills):
        with running(directory, *BACKENDS[kill % len(BACKENDS)], until=1000) as (_, pids):
            time.sleep(moments.uniform(0, 0.1))
            while kill % 2 and not list(directory.glob(".partial*")):
                pass
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        mid_write += bool(list(directory.glob(".partial*")))
    print(f"{mid_write} of {kills} kills came during a write")
    until = round(fs.open(directory).history.time[-1] + 0.2, 1)
    for path in (directory, tmp_path / "unbroken"):
        launch.python(JOB, path, "ShardMap(1)", until)
    assert_same_output(directory, tmp_path / "unbroken")


@pytest.mark.parametrize("backend", ["MPI()", "ShardMap()"])
def test_a_signal_to_one_rank_stops_all_with_a_checkpoint(tmp_path, backend):
    with running(tmp_path, backend, 2, until=1000) as (job, pids):
        os.kill(pids[1], signal.SIGTERM)
    assert job.returncode == 75
    run = fs.open(tmp_path)
    run.checkpoints[-1].verify()
    assert run.checkpoints[-1].step >= run.history.step[-1]


@pytest.mark.slow
def test_pieces_land_in_their_places_and_refine_alike(tmp_path):
    launch.script(
        """
        import numpy as np, fluidshard as fs
        from helpers import assert_same, swirl
        from parallel_cases import Alone

        order = 1.0 + np.arange(9 * 7 * 5).reshape(9, 7, 5)
        backends = {"a:b": fs.MPI(split=(2, 2)), "c": fs.MPI(split=(2, 1, 2))}
        for name, backend in backends.items():
            model = fs.Model(fs.Grid(order.shape), fs.Euler(), parallel=backend)
            fs.run(model, fs.Gas(rho=order, p=1), until=0, directory=name, snapshots=[0])
        checkpoint = fs.open(DATA).checkpoints[-1]
        fine = (
            fs.Model(fs.Grid((18, 12)), fs.MHD(), boundaries={"x": fs.outflow}, parallel=backend)
            for backend in (fs.MPI(), Alone())
        )
        assert_same(*(model.state(checkpoint).gather() for model in fine))
        """.replace("DATA", repr(str(Path(__file__).parent / "data" / "version-1"))),
        ranks=4,
        cwd=tmp_path,
    )
    order = 1.0 + np.arange(9 * 7 * 5).reshape(9, 7, 5)
    for name in ("a:b", "c"):
        with h5py.File(tmp_path / name / "snapshot_00000.vtkhdf") as file:
            np.testing.assert_array_equal(file["rho"][...].T, order)
        with h5py.File(tmp_path / name / "checkpoint_000000000.h5") as file:
            np.testing.assert_array_equal(
                file["fields/rho"][...] * file["fields/rho"].attrs["unit"], order
            )


@pytest.mark.parametrize("full", [0, 1])
def test_a_full_disk_is_an_error_on_all_ranks_and_the_checkpoint_stays(tmp_path, full):
    launch.script(
        f"""
        import resource, pytest, fluidshard as fs
        problem = fs.problems.sod(4000)
        model = problem.model()

        def run(until):
            return fs.run(model, problem.initial, until=until, directory=".")

        run(0.001)
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        if model.parallel.process == {full}:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, usual[1]))
        with pytest.raises(OSError, match="cannot write .*checkpoint"):
            run(0.002)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert [checkpoint.time for checkpoint in fs.open(".").checkpoints] == [0.001]
        assert run(0.002).finished
        """,
        ranks=2,
        cwd=tmp_path,
    )


@pytest.mark.parametrize(("status", "requeued"), [(0, False), (75, True), (76, False), (1, False)])
def test_the_job_script_requeues_only_an_interrupted_run(tmp_path, status, requeued):
    for name, text in {"srun": f"exit {status}", "scontrol": 'echo "$@" > asked'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    script = Path(__file__).parents[1] / "simulations" / "requeue.slurm"
    subprocess.run(["bash", script, "x.py"], env=os.environ | settings, cwd=tmp_path, check=False)
    assert [path.read_text() for path in tmp_path.glob("asked")] == ["requeue 7\n"] * requeued


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs 12 GB of memory")
def test_a_piece_of_more_than_two_gibibytes(tmp_path):
    launch.script(
        """
        import numpy as np, fluidshard as fs
        model = fs.Model(fs.Grid((390, 390, 390)), fs.Euler())

        def run(until):
            initial = lambda at: fs.Gas(rho=1 + at.x + at.y * at.z, p=1)
            return fs.run(model, initial, until=until, directory="big").state.totals()

        assert run(1e-4) == run(1e-4)
        assert fs.open("big").checkpoints[-1].path.stat().st_size > 2.2 * 2**30
        """,
        cwd=tmp_path,
    )
