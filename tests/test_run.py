"""The batch driver: schedules, resuming, refusing, branching and stopping."""

import dataclasses
import os
import re
import signal
import time
from datetime import timedelta

import h5py
import numpy as np
import pytest
from helpers import after, assert_same, swirl

import fluidshard as fs
from fluidshard.driver.schedules import seconds

SIDES = {"x": (fs.outflow, fs.reflecting)}
TENTHS = fs.Every(time=0.1)


def model(cells=(19, 23), gamma=5 / 3, **options):
    return fs.Model(fs.Grid(cells), fs.MHD(gamma), **{"boundaries": SIDES, **options})


@pytest.fixture
def run(tmp_path):
    def call(until=1, initial=None, directory=tmp_path, using=None, **options):
        initial = initial or swirl(True)
        return fs.run(using or model(), initial, until=until, directory=directory, **options)

    return call


def contents(directory):
    """Everything that must not depend on where a run was interrupted."""
    stored = fs.open(directory)
    snapshots = [
        (s.time, s.step, s.rho[...].tobytes(), s.B[...].tobytes()) for s in stored.snapshots
    ]
    return snapshots, {name: column.tolist() for name, column in stored.history.items()}


def stamps(directory, pattern="*"):
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in directory.glob(pattern)
    }


@pytest.mark.parametrize("checkpoints", [True, fs.Every(time=0.07), fs.Every(steps=5), None])
def test_checkpoints_and_history_leave_the_bits_of_evolve(run, tmp_path, checkpoints):
    result = run(0.3, checkpoints=checkpoints, history=fs.Every(steps=7))
    assert (result.finished, result.exit_status) == (True, 0)
    assert_same(result.state.gather(), after(model(), swirl(True), until=0.3))
    stored = fs.open(tmp_path)
    assert len(stored.checkpoints) == {True: 1, None: 0}.get(checkpoints, 2)
    assert stored.history.step.tolist() == [*range(0, result.steps, 7), result.steps]
    assert stored.history.energy[-1] == result.state.totals()["energy"]


def test_a_later_end_extends_a_run_and_repeats_no_output(run, tmp_path):
    run(0.5, snapshots=TENTHS)
    early = stamps(tmp_path, "*.vtkhdf")
    result = run(1, snapshots=TENTHS)
    assert [s.time for s in fs.open(tmp_path).snapshots] == [i / 10 for i in range(11)]
    assert early.items() < stamps(tmp_path, "*.vtkhdf").items()
    unbroken = run(1, snapshots=TENTHS, directory=tmp_path / "unbroken")
    assert_same(result.state.gather(), unbroken.state.gather())
    again = run(1, snapshots=TENTHS)
    assert (again.finished, again.steps, len(fs.open(tmp_path).snapshots)) == (True, 0, 11)
    with pytest.raises(ValueError, match="has reached"):
        run(0.7)


def test_a_changed_interval_or_a_new_integral_takes_effect(run, tmp_path):
    run(0.5, snapshots=fs.Every(time=0.25))
    run(0.7, snapshots=TENTHS, integrals={'a "b", c': lambda gas, at: gas.rho})
    stored = fs.open(tmp_path)
    assert [s.time for s in stored.snapshots] == [0, 0.25, 0.5, 0.6, 0.7]
    column = stored.history['a "b", c']
    assert np.isnan(column[0])
    assert column[-1] == pytest.approx(stored.history.mass[-1], rel=1e-14)


def test_lists_steps_and_callbacks(run, tmp_path):
    seen = []
    series = [fs.Snapshots([0.25, 0, 0.125, 7]), fs.Snapshots(fs.Every(steps=20), name="often")]
    calls = [(fs.Every(time=np.pi / 30), lambda state: seen.append(float(state.time)))]
    result = run(np.pi / 10, snapshots=series, callbacks=calls, integrals={"x": lambda g, at: at.x})
    stored = fs.open(tmp_path)
    assert [s.time for s in stored.snapshots] == [0, 0.125, 0.25]
    assert [s.step for s in stored.series["often"]] == list(range(0, result.steps + 1, 20))
    assert seen == pytest.approx(np.arange(4) * np.pi / 30, rel=1e-15)
    assert stored.history.x == pytest.approx(0.5)
    gas, last = result.state.gather(), {k: v[-1] for k, v in stored.history.items()}
    assert last["kinetic_energy"] == pytest.approx((gas.rho * gas.v**2).sum(0).mean() / 2)
    assert last["magnetic_energy"] == pytest.approx((gas.B**2).sum(0).mean() / 2)


@pytest.mark.parametrize(
    ("reason", "status"), [("SIGTERM", 75), ("SIGUSR1", 75), ("SIGINT", 76), ("stop file", 76)]
)
def test_a_stop_on_a_step_with_output_due_resumes_to_the_unbroken_run(
    run, tmp_path, reason, status
):
    def stop(state):
        if reason == "stop file":
            (tmp_path / "STOP").touch()
        else:
            os.kill(os.getpid(), getattr(signal, reason))

    options = {"snapshots": TENTHS, "history": fs.Every(steps=4)}
    handler = signal.getsignal(signal.SIGTERM)
    result = run(0.5, callbacks=[([0.2], stop)], **options)
    assert (result.finished, result.reason, result.exit_status) == (False, reason, status)
    assert signal.getsignal(signal.SIGTERM) == handler
    assert fs.open(tmp_path).checkpoints[-1].time == result.state.time
    assert run(0.5, **options).finished
    run(0.5, directory=tmp_path / "unbroken", **options)
    assert contents(tmp_path) == contents(tmp_path / "unbroken")


@pytest.mark.parametrize("source", ["argument", "variable", "squeue"])
def test_each_job_gets_on_within_its_wall_limit(run, tmp_path, monkeypatch, source):
    options = {"snapshots": TENTHS, "history": TENTHS}
    run(0.3, directory=tmp_path / "unbroken", **options)
    if source == "argument":
        options["wall_limit"] = timedelta(microseconds=1)
    elif source == "variable":
        monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 20))
    else:
        (tmp_path / "squeue").write_text("#!/bin/sh\necho 0:20\n")
        (tmp_path / "squeue").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
        monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert [run(0.3, **options).reason for _ in range(3)] == ["wall limit", "wall limit", None]
    assert contents(tmp_path) == contents(tmp_path / "unbroken")


def altered(change):
    return lambda at: dataclasses.replace(swirl(True)(at), **change(swirl(True)(at), at))


def in_one_cell(gas, at):
    return {"p": gas.p * (1 + 1e-6 * (abs(at.x - 0.5) < 0.01) * (abs(at.y - 0.5) < 0.01))}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"using": lambda: model((19, 24))}, r"cells: was \[19, 23\], now \[19, 24\]"),
        ({"using": lambda: model(gamma=1.4)}, "gamma: was 1.66.*, now 1.4"),
        ({"using": lambda: model(boundaries=fs.outflow)}, "boundaries: was"),
        (
            {"initial": lambda: altered(lambda gas, at: {"rho": gas.rho + 1e-8})},
            "initial rho in cell",
        ),
        ({"initial": lambda: altered(in_one_cell)}, "initial energy"),
    ],
)
def test_another_run_is_refused_and_nothing_is_touched(run, tmp_path, change, message):
    run(0.1, snapshots=TENTHS)
    before = stamps(tmp_path)
    with pytest.raises(ValueError, match=message):
        run(0.2, **{name: make() for name, make in change.items()})
    assert stamps(tmp_path) == before


def test_round_off_and_other_methods_do_not_prevent_resuming(run):
    run(0.1)
    assert run(0.2, initial=altered(lambda g, at: {"p": g.p * (1 + 1e-15 * at.noise(1))})).finished
    with pytest.warns(UserWarning, match="cfl: was 0.3, now 0.2"):
        assert run(0.3, using=model(cfl=0.2)).finished


def test_starting_over_keeps_the_old_output(run, tmp_path, monkeypatch):
    run(0.2, snapshots=TENTHS)
    old = contents(tmp_path)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(2**40))
    steps = run(0.1, using=model(gamma=1.4), start_over=True).steps
    assert contents(tmp_path / "previous-1") == old
    assert (len(fs.open(tmp_path).snapshots), fs.open(tmp_path).checkpoints[-1].step) == (0, steps)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert run(0.1, using=model(gamma=1.4), start_over=True).steps == 0


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(fs.open(path).field(4, [range(1)] * 3).tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(run, tmp_path, damage):
    options = {"snapshots": TENTHS, "checkpoints": fs.Every(time=0.25)}
    run(0.5, **options)
    whole, snapshots = contents(tmp_path), stamps(tmp_path, "*.vtkhdf")
    damage(fs.open(tmp_path).checkpoints.paths[-1])
    with pytest.warns(UserWarning, match="damaged"):
        assert run(0.5, **options).steps > 0
    assert (contents(tmp_path), stamps(tmp_path, "*.vtkhdf")) == (whole, snapshots)
    for path in fs.open(tmp_path).checkpoints.paths:
        damage(path)
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="no sound checkpoint"):
        run(0.5, **options)
    for path in fs.open(tmp_path).checkpoints.paths:
        path.unlink()
    with pytest.raises(ValueError, match="no sound checkpoint"):
        run(0.5, **options)


def test_a_run_that_dies_before_its_first_checkpoint_begins_again(run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        run(0.5, snapshots=fs.Every(time=0.05), callbacks=[([0.3], lambda state: 1 / 0)])
    run(0.2, snapshots=TENTHS)
    assert [s.time for s in fs.open(tmp_path).snapshots] == [0, 0.1, 0.2]


def test_a_second_job_is_kept_out_but_readers_are_not(run, tmp_path):
    def intrude(state):
        assert fs.open(tmp_path).snapshots[-1].time == 0.1
        with pytest.raises(OSError, match="another job is writing"):
            run(start_over=True)
        seen.append(state.time)

    seen = []
    assert run(0.2, snapshots=TENTHS, callbacks=[([0.15], intrude)]).finished
    assert seen == [0.15]


def test_branches(run, tmp_path):
    coarse = run(0.1).state
    checkpoint, gas = fs.open(tmp_path).checkpoints[-1], coarse.gather()
    assert_same(model().state(checkpoint).gather(), gas)
    assert_same(model(gamma=1.2).state(checkpoint).gather(), gas, 1e-14)
    fine = model((38, 69)).state(checkpoint)
    assert (fine.time, fine.step) == (coarse.time, coarse.step)
    assert fine.div_B() < 1e-13
    np.testing.assert_allclose(fine.p, gas.p.repeat(2, 0).repeat(3, 1), 1e-14)
    np.testing.assert_allclose(fine.gather().faces[0][::2, ::3], gas.faces[0], 1e-14)
    branch = {"initial": checkpoint, "using": model(gamma=1.2), "directory": tmp_path / "branch"}
    run(0.2, snapshots=TENTHS, **branch)
    run(0.3, snapshots=TENTHS, **branch)
    assert [s.time for s in fs.open(tmp_path / "branch").snapshots] == [0.1, 0.2, 0.3]
    with pytest.raises(ValueError, match="whole factors"):
        model((20, 23)).state(checkpoint)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"snapshots": 0.1}, "does not say when"),
        ({"snapshots": [-1]}, "runs start at 0"),
        ({"snapshots": [fs.Snapshots(TENTHS)] * 2}, "name="),
        ({"snapshots": fs.Snapshots(TENTHS, fields="vorticity")}, "derived"),
        ({"snapshots": fs.Snapshots(TENTHS, z=0.5)}, "no axis z"),
        ({"integrals": {"mass": abs}}, "taken"),
        ({"callbacks": [print]}, "pairs"),
        ({"wall_limit": "11:45"}, "hours or minutes"),
        ({"wall_limit": "30ms"}, "not a duration"),
        ({"wall_limit": 0}, "longer than 0"),
        ({"until": -1}, "before the initial time"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(run, tmp_path, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(**options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "duration",
    [
        5400,
        5400.0,
        "5400",
        "90m",
        "90 Min",
        "1.5h",
        "1h30m",
        "1 hour, 30 minutes",
        " 01:30:00 ",
        "0-01:30",
        "5.4e3s",
        timedelta(hours=1.5),
        np.timedelta64(90, "m"),
    ],
)
def test_durations_as_people_type_them(duration):
    assert seconds(duration, "limit") == 5400


@pytest.mark.parametrize("kernel", ["fused", "xla"])
def test_an_unphysical_run_leaves_its_last_good_state(run, tmp_path, kernel):
    def apart(at):
        return fs.Gas(rho=1, p=1, v=(at.x - 0.5, 0, 0))

    def spoiling(gas, at):
        return fs.Rates(heating=(0.03 - at.t) ** 0.5)

    options = {"boundaries": fs.outflow, "sources": spoiling, "kernel": kernel}
    using = fs.Model(fs.Grid(32), fs.Euler(1.4), **options)
    with pytest.raises(fs.UnphysicalError, match=r"last_good\.h5") as caught:
        run(initial=apart, using=using)
    kept = fs.open(tmp_path).latest()
    wanted = fs.evolve(using, using.state(apart), steps=caught.value.state.step - 1)
    assert (kept.time, kept.step) == (wanted.time, wanted.step)
    assert_same(kept.gather(), wanted.gather())


def test_foreign_files_are_refused_and_kept(run, tmp_path):
    run(0.1)
    h5py.File(tmp_path / "checkpoint_5000.h5", "w").close()
    with pytest.raises(ValueError, match=r"checkpoint_5000.h5 .* not fluidshard's"):
        run(0.2)
    (tmp_path / "checkpoint_5000.h5").unlink()
    for name in ("run.json", "history.csv"):
        (tmp_path / name).write_text("[1,\n2]\n")
        with pytest.raises(ValueError, match=name):
            run(0.2)
        (tmp_path / name).unlink()
    run(0.2)
    with (tmp_path / "history.csv").open("a") as file:
        file.write("\0\0\0\n")
    assert run(0.3).finished
    with pytest.raises(OSError, match="cannot write"):
        run(directory=tmp_path / "run.json" / "below")


def test_other_methods_drop_the_snapshots_of_the_abandoned_course(run, tmp_path):
    run(0.1, snapshots=TENTHS)
    with pytest.raises(ZeroDivisionError):
        run(0.5, snapshots=TENTHS, callbacks=[([0.35], lambda state: 1 / 0)])
    with pytest.warns(UserWarning, match="other methods"):
        run(0.15, snapshots=[fs.Every(time=np.float32(0.1))], using=model(cfl=0.2))
    assert [s.time for s in fs.open(tmp_path).snapshots] == [0, 0.1]


def test_a_run_without_checkpoints_is_not_requeued_or_cut_back(run):
    run(0.1)
    assert run(0.3, checkpoints=None, snapshots=TENTHS, wall_limit=1e-6).exit_status == 76
    run(0.3, checkpoints=None)
    with pytest.raises(ValueError, match="has reached"):
        run(0.2)


def test_integrals_do_not_underflow_in_float32(run, tmp_path):
    using = fs.Model(fs.Grid(16), fs.Euler(), dtype="float32")
    run(0, fs.Gas(rho=1e-24, p=1e-12), using=using, integrals={"em": lambda gas, at: gas.rho**2})
    assert fs.open(tmp_path).history.em[0] / 1e-48 == pytest.approx(1)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_or_plain_lines(run, capsys, monkeypatch, terminal):
    monkeypatch.setattr("fluidshard.driver.report._LOG_SECONDS", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "200")
    run(0.1)
    told = capsys.readouterr().err
    assert re.search(r"time 0.1 of 0.1, [\d.]+ M updates/s, 0:00:00 left", told)
    assert ("\x1b[" in told) == terminal
