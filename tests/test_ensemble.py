"""Ensembles: alone in this process, and on three ranks through ensemble_cases.py."""

import os
import signal
import sys
import threading
import types
from pathlib import Path

import launch
import numpy as np
import pytest
from test_cluster import call, open_mpi_library

import fluidshard as fs

CASES = Path(__file__).with_name("ensemble_cases.py")
SOD = fs.problems.sod(24)
USUAL = [
    "unlike_jobs",
    "a_busy_rank_holds_nobody_up",
    "groups_run_side_by_side",
    "one_rank_of_a_group_fails",
    "a_resubmission_skips_what_is_finished",
    "a_signal_to_one_rank_stops_the_handing_out",
]


@pytest.fixture(autouse=True)
def in_a_new_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_three_ranks():
    result = launch.python(CASES, *USUAL, ranks=3)
    assert result.stdout.split() == USUAL
    for words in ("ZeroDivisionError: division by zero", "1 of 3 ranks will idle"):
        assert words in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "members_write_their_own_output",
        "a_rank_fails_while_the_other_is_under_jit",
        "shard_map_on_one_rank",
        "beside_jax_distributed",
        "each_rank_has_its_own_gpu",
    ],
)
def test_more_on_three_ranks(name):
    gpus = {"CUDA_VISIBLE_DEVICES": "2,3"} if "gpu" in name else {}
    assert launch.python(CASES, name, ranks=3, **gpus).stdout.split()[-1] == name


@pytest.mark.cluster
def test_open_mpi():
    line = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "3", sys.executable]
    result = call(*line, CASES, *USUAL, **open_mpi_library())
    assert (result.returncode, result.stdout.split()) == (0, USUAL), result.stderr


@pytest.mark.slow
def test_the_sweep_finds_that_a_field_calms_the_layer_and_is_not_repeated():
    sweep = CASES.parents[1] / "simulations" / "sweep.py"
    launch.python(sweep, ranks=2)
    assert Path("sweep.png").stat().st_size > 10_000
    check = f"""
        import runpy, sys
        sys.exit = lambda status: None
        results = runpy.run_path({str(sweep)!r}, run_name="__main__")["results"]
        assert results[6] < results[0] / 10
        """
    assert "14 of 14 members are finished already" in launch.script(check).stderr


def test_failures_stand_in_their_place(capsys):
    def unphysical():
        error = fs.UnphysicalError("no pressure")
        error.state = threading.Lock()
        raise error

    jobs = [lambda: 1, unphysical, threading.Lock, sys.exit, lambda: fs.ensemble([int]), str]
    results = fs.ensemble(jobs, ranks=4)
    assert (results[0], results[5], results.finished, results.exit_status) == (1, "", False, 1)
    told = ["no pressure", "cannot be sent", "SystemExit", "cannot run an ensemble"]
    assert all(words in str(error) for words, error in zip(told, results.errors, strict=True))
    assert isinstance(results[1].error, fs.UnphysicalError)
    assert "in unphysical" in capsys.readouterr().err
    assert fs.ensemble(abs, []).finished


def test_a_state_is_stored_whole_and_can_be_the_next_case():
    problem = fs.problems.orszag_tang(8)
    state = problem.model(dtype="float32").state(problem.initial)
    for _ in range(2):
        [back] = fs.ensemble(lambda state: state, [state], directory="kept")
        assert back.dtype == "float32"
        assert all(map(np.array_equal, back.gather().faces, state.gather().faces))
        assert np.array_equal(back.p, state.p)
    assert len(os.listdir("kept")) == 1


def test_only_what_is_missing_or_damaged_is_run_again():
    def draw(case):
        return case, np.random.default_rng().random()

    first = fs.ensemble(draw, [0.5, 1.0, 1.0], directory="kept")
    assert first[1] != first[2]
    second = fs.ensemble(draw, np.array([1, 2, 1, 0.5]), directory="kept")
    assert [second[i] for i in (3, 0, 2)] == first
    for path in Path("kept").iterdir():
        path.write_bytes(path.read_bytes().replace(b"G?", b"G>"))  # a float's first byte
    third = fs.ensemble(draw, [0.5, 1.0, 1.0], directory="kept")
    assert [case for case, _ in third] == [0.5, 1, 1]
    assert not {*third} & {*first}


SCRIPT = """
import dataclasses, enum, functools, typing
import equinox, jax, numpy as np
import fluidshard as fs

LIMIT = 10
TABLE = np.zeros(5000)

class Kind(enum.Enum):
    A = 11

@dataclasses.dataclass
class Case:
    size: int
    options: dict

    @property
    def doubled(self):
        return 12 * self.size

class Law(equinox.Module):
    slope: float

    def __call__(self, x):
        return self.slope * x + 13

class Pair(typing.NamedTuple):
    a: int = 14

@jax.jit
def helper(x):
    return x + 15

def made(offset):
    def member(case, scale=16):
        unused = lambda: (helper, LIMIT, TABLE, Kind.A, settings.CFL, member, offset, Pair())
        return np.random.default_rng().random() * 17
    return member

TABLE[3000] = 18
options = {"names": {"a", "b", "c"}, "solver": fs.hll, "problem": fs.problems.sod(19)}
options |= {"law": Law(20), "call": functools.partial(max, 21), "array": jax.numpy.array([22])}
options["traced"] = equinox.filter_jit(jax.grad(lambda x: x**25))
[result] = fs.ensemble(made(23), [Case(24, options)], directory="kept")
"""


def submit(text, cfl=0.3):
    names = {"__name__": "__main__", "settings": types.ModuleType("settings")}
    names["settings"].CFL = cfl
    exec(text, names)
    assert isinstance(names["result"], float)
    return names["result"]


def test_any_change_to_a_member_is_noticed():
    first = submit(SCRIPT)
    assert submit("# a comment\n" + SCRIPT) == first
    assert submit(SCRIPT, cfl=0.2) != first
    for old, new in [("hll", "hllc"), ('"c"', '"d"'), *((str(n), "99") for n in range(10, 26))]:
        assert submit(SCRIPT.replace(old, new)) != first, old


@pytest.mark.slow
def test_another_process_recognises_the_member():
    text = f"import math as settings\n{SCRIPT}print(result)"
    assert len({launch.script(text, PYTHONHASHSEED=seed).stdout for seed in (1, 2)}) == 1


def batch_member(name):
    def interrupt(_=None):
        if (file := Path(f"{name}.signal")).exists():
            signal.raise_signal(int(file.read_text()))
            file.unlink()

    if name == "early":
        interrupt()
    limit = 1e-3 if Path(f"{name}.limit").exists() else None
    options = {"callbacks": [(fs.Every(steps=2), interrupt)], "wall_limit": limit}
    return float(fs.run(SOD.model(), SOD.initial, until=0.1, directory=name, **options).state.time)


@pytest.mark.parametrize(
    ("file", "text", "stopped", "status"),
    [
        ("a.limit", "", [0], 75),
        ("a.signal", signal.SIGINT, [0, 1, 2], 76),
        ("early.signal", signal.SIGTERM, [1, 2], 75),
    ],
)
def test_a_stopped_member_is_not_finished(file, text, stopped, status):
    Path(file).write_text(str(text))
    results = fs.ensemble(batch_member, ["a", "early", "b"], directory="kept")
    assert ([error.index for error in results.errors], results.exit_status) == (stopped, status)
    Path(file).unlink(missing_ok=True)
    assert fs.ensemble(batch_member, ["a", "early", "b"], directory="kept") == [0.1] * 3


def test_a_second_ctrl_c_interrupts():
    with pytest.raises(KeyboardInterrupt):
        fs.ensemble([lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]])
    assert fs.ensemble(abs, [-1]) == [1]


def test_nothing_begins_at_the_end_of_a_slurm_job(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_END_TIME", "1")
    results = fs.ensemble(abs, [1], directory="kept")
    assert (results.exit_status, "wall limit" in str(results[0])) == (75, True)
    assert fs.ensemble(abs, [1]).exit_status == 76  # as nothing would be skipped next time


def test_a_result_that_cannot_be_kept_is_still_returned(capsys):
    assert fs.ensemble([lambda: os.rmdir("kept") or 7], directory="kept") == [7]
    assert "not kept" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        ((abs,), {}, "a function and its cases"),
        (([abs], [1]), {}, "a function and its cases"),
        (([1],), {}, "takes no arguments, not 1"),
        ((abs, {"a": 1}), {}, "not dict"),
        ((abs, 3), {}, "not int"),
        ((abs, [1]), {"ranks": 0}, "positive whole"),
        ((abs, [1]), {"ranks": 1.5}, "positive whole"),
        ((abs, [1]), {"ranks": [1, 1]}, "2 entries"),
        ((abs, [1, threading.Lock()]), {"directory": "kept"}, "case 1 holds"),
    ],
)
def test_bad_input(arguments, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fs.ensemble(*arguments, **options)
