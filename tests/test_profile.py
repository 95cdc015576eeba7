"""Profiles of the compiled loop."""

import gzip
import json
from collections import Counter
from types import SimpleNamespace

import launch
import pytest
from typer.testing import CliRunner

import fluidshard as fs
from fluidshard.cli import app
from fluidshard.studies import events, timeline
from fluidshard.studies.breakdown import Profile

PROGRAM = """HloModule jit_advance, is_scheduled=true
  %work.1 = (f64[4]{0}, u8[2]{0}) custom-call(%a), metadata={op_name="while/body/ffi_call"}
  %pack.2 = f64[4]{0} custom-call(%a), metadata={op_name="while/body/fill_halo/ffi_call"}
  %send.3 = f64[4]{0} collective-permute(%pack.2), metadata={op_name="fill_halo/ppermute"}
  %most.4 = f64[] custom-call(%a), metadata={op_name="while/body/mpi_reduce/buffer_callback"}
  ROOT %while.5 = (f64[], s32[]) while(%tuple), condition=%c, body=%b
"""


def event(name, start, end, **stats):
    return SimpleNamespace(name=name, start_ns=start, duration_ns=end - start, stats=stats.items())


def operation(name, start, end, device, **more):
    where = {"hlo_op": name, "hlo_module": "jit_advance", "device_ordinal": device}
    return event(name, start, end, **where | more)


def plane(name, **lines):
    rows = [SimpleNamespace(name=name, events=found) for name, found in lines.items()]
    return SimpleNamespace(name=name, lines=rows)


def nanoseconds(planes, devices):
    recording = events.read(planes, events.purposes([PROGRAM]))
    lines = timeline.timelines(recording, devices, lambda value: [value])
    return [{k: round(1e9 * t) for k, t in timeline.totals(line).items() if t} for line in lines]


def test_each_moment_goes_to_one_phase_and_gaps_to_none():
    python = [event(events.WINDOW, 0, 200), event("PjitFunction(advance)", 0, 15)]
    python += [event("np.asarray(jax.Array)", 20, 105), event("output", 150, 180)]
    early = [("while.5", 10, 100), ("work.1", 12, 40), ("pack.2", 40, 45), ("send.3", 45, 90)]
    late = [("while.5", 10, 100), ("pack.2", 78, 83), ("send.3", 83, 90)]
    handed_on = [operation("work.1", 12, 13, 1, _p=7), event("end: work.1", 78, 79, _c=7)]
    host = plane(
        "/host:CPU",
        python=python,
        first=[operation(*each, 0) for each in early],
        second=[*(operation(*each, 1) for each in late), *handed_on],
    )
    both = {"host": 15, "output": 30, "halo exchange": 12, "loop overhead": 12}
    assert nanoseconds([host], [0, 1]) == [
        both | {"kernel": 28, "waiting": 38},
        both | {"kernel": 66},
    ]


def test_a_gpu_is_read_from_its_streams():
    graph = {"hlo_op": "command_buffer_1"}
    stream = [operation("work.1", 0, 50, None), operation("ncclAllReduce", 50, 60, None, **graph)]
    host = plane("/host:CPU", python=[event(events.WINDOW, 0, 100)])
    gpu = plane("/device:GPU:3", Stream=stream, Modules=[operation("work.1", 0, 99, None)])
    assert nanoseconds([host, gpu], [3]) == [{"kernel": 50, "reductions": 10}]


def test_the_table_names_its_remainder_and_sums_up_many_ranks(tmp_path):
    phases = {f"rank {n}": timeline.totals([]) | {"kernel": 1.0 + (n == 0)} for n in range(10)}
    wall = dict.fromkeys(phases, 2.2)
    result = Profile(phases, wall, 5, 2.0, {}, "10 ranks", {"crowded": True}, tmp_path)
    rows = {
        line.split()[0]: line.split()[1:] for line in reversed(str(result).splitlines()) if line
    }
    assert rows["kernel"] == ["1000.00", "1100.00", "2000.00", "50.0%", "82%"]
    assert rows["unaccounted"] == ["200.00", "1100.00", "1200.00", "50.0%"]
    assert "more of them than cores" in str(result)


def check(folder, workers, steps):
    """The trace holds the table's phases, and every message of every step."""
    record = json.loads((folder / "profile.json").read_text())
    trace = json.loads(gzip.decompress((folder / "trace.json.gz").read_bytes()))["traceEvents"]
    rows = {e["args"]["name"]: e["tid"] for e in trace if e["name"] == "thread_name"}
    assert list(record["phases"]) == workers
    assert any(name.startswith("host thread, not a device") for name in rows)
    for name, phases in record["phases"].items():
        drawn = Counter()
        for each in (e for e in trace if e["ph"] == "X" and e["tid"] == rows[name]):
            drawn[each["name"]] += each["dur"] / 1e6
        assert {phase: drawn[phase] for phase in phases} == pytest.approx(phases, abs=1e-6)
        used = ["kernel", "output", *["halo exchange", "reductions"] * (len(workers) > 1)]
        assert all(phases[phase] > 0 for phase in used)
    names = Counter(e["name"].split(":")[0] for e in trace if ": " in e["name"])
    assert names["reductions"] == steps * len(workers) * (len(workers) > 1)
    assert {"initial data", "compilation"} <= {e["name"] for e in trace}
    assert len(list(folder.iterdir())) == 3


def test_a_profile_of_one_device(tmp_path):
    problem = fs.problems.sod()
    model = problem.model(parallel=fs.ShardMap(1))
    result = fs.profile(model, model.state(problem.initial), directory=tmp_path, snapshots=2)
    check(tmp_path, ["device 0"], result.steps)
    assert (result.imbalance, result.phases["device 0"]["waiting"]) == (0, 0)
    assert "not chips of their own" in str(result)


@pytest.mark.parametrize(
    ("options", "ranks", "noun"),
    [
        ("--devices 2", None, "device"),
        pytest.param("--devices 2 --backend AutoShard", None, "device", marks=pytest.mark.slow),
        pytest.param("", 2, "rank", marks=pytest.mark.slow),
        pytest.param("--backend shardmap", 2, "device", marks=pytest.mark.slow),
    ],
)
def test_the_command_on_each_backend(tmp_path, options, ranks, noun):
    line = ["-m", "fluidshard", "profile", "sod", "--steps", 6, *options.split()]
    assert launch.python(*line, ranks=ranks, cwd=tmp_path).stdout.count("wall time less") == 1
    check(tmp_path / "profile", [f"{noun} 0", f"{noun} 1"], 6)


@pytest.mark.parametrize(
    ("options", "words"),
    [("--steps 0", "at least 1"), ("--backend mpi --devices 2", "mpiexec -n 2")],
)
def test_bad_options_are_refused(options, words):
    result = CliRunner().invoke(app, f"profile sod {options}", catch_exceptions=False)
    assert (result.exit_code, words in result.stderr) == (2, True)
