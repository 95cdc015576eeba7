"""Scaling studies, projections and memory estimates."""

import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import launch
import numpy as np
import pytest
from typer.testing import CliRunner

import fluidshard as fs
from fluidshard.cli import app
from fluidshard.cli.common import cell_counts
from fluidshard.parallel import resources
from fluidshard.studies import text
from fluidshard.studies.plan import Plan, grown

QUICK = {"seconds": 0.01, "cold": False, "quiet": True, "launcher": "mpiexec -iface lo"}
TUBE = fs.Model(fs.Grid(64), fs.Euler(), boundaries={"x": (fs.reflecting, fs.outflow)})


def bump(at):
    return fs.Gas(rho=1 + 0.1 * np.sin(6 * at.x), p=1, v=(0.3, 0, 0))


@pytest.fixture(scope="module", autouse=True)
def loopback():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in launch.LOOPBACK.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A model with a local function, which no other process could import."""
    drag = 0.5
    model = fs.Model(
        TUBE.grid,
        TUBE.physics,
        boundaries=TUBE.boundaries,
        sources=lambda gas, at: fs.Rates(momentum=-drag * gas.rho * gas.v),
    )
    folder = tmp_path_factory.mktemp("study")
    return fs.scale(
        model, bump, devices="1, 2 100", kind="Strong", directory=folder, network=None, **QUICK
    )


def test_a_study_times_each_phase_and_compares_the_answers(study):
    one, two, _ = study.series[0]["points"]
    assert [one["answer"], two["answer"], two["split"]] == ["reference", "same bits", [2]]
    assert list(two["seconds"]) == ["start-up", "initial data", "compilation", "first call", "step"]
    assert two["efficiency"] == pytest.approx(one["seconds"]["step"] / two["seconds"]["step"] / 2)
    assert (one["cores"], two["crowded"]) == (1, len(resources.affinity()) < 2)
    saved = json.loads((study.directory / "scaling.json").read_text())
    assert saved["series"][0]["points"][1]["rate"] == 64 / two["seconds"]["step"]
    assert (study.directory / "scaling.png").stat().st_size > 10_000


def test_a_failed_run_gives_its_reason_and_costs_no_other(study):
    assert study.failed == ["shardmap-100-64"]
    assert "cannot be cut into" in (study.directory / "scaling.txt").read_text()


def edited(study, folder, change):
    """A copy of the study in which the run on two devices went otherwise."""
    shutil.copytree(study.directory, folder / "copy")
    path = folder / "copy/runs/shardmap-2-64.json"
    change(record := json.loads(path.read_text()))
    path.write_text(json.dumps(record))
    return folder / "copy"


def test_a_wrong_answer_and_a_crowded_run_are_marked(study, tmp_path, command):
    def spoil(record):
        record["answer"]["signature"]["fields"]["rho"]["checkered mean"] += 1e-6
        record["crowded"] = True

    result = command(["scale", "--collect", str(edited(study, tmp_path, spoil))])
    assert result.exit_code == 1
    for words in ("shardmap-2-64 DIFFERS: rho", "2 *", "more workers than cores", "No other"):
        assert words in result.stdout


def test_a_projection_follows_its_formula_and_is_checked(study, tmp_path):
    folder = edited(study, tmp_path, lambda record: record.update(crowded=False))
    again = fs.Study(folder, fs.Network("3 us", "8 Gb/s", workers=1024, cells=2**20))
    near, far = again.projection["curves"]
    one, two, _ = again.series[0]["points"]
    assert [row["workers"] for row in near["points"]] == [1, 2, 4, 8, 16]  # then blocks are thin
    first, second = near["points"][:2]
    assert first["seconds"]["step"] == pytest.approx(one["seconds"]["step"])
    assert second["bytes_per_step"] == two["bytes_per_step"] > 0
    assert second["seconds"]["exchange"] == pytest.approx(2 * 3e-6 + two["bytes_per_step"] / 1e9)
    assert second["error"] == pytest.approx(second["seconds"]["step"] / two["seconds"]["step"] - 1)
    last = far["points"][-1]
    assert (last["block"], last["seconds"]["collectives"]) == ((1024,), pytest.approx(10 * 3e-6))
    assert 0 < last["overlap_saves"] <= last["seconds"]["exchange"] / last["seconds"]["step"]
    assert "PROJECTION" in str(again)
    assert (folder / "projection.png").stat().st_size > 10_000


def fake(folder, name, body):
    (folder / name).write_text(f"#!/bin/bash\n{body}\n")
    (folder / name).chmod(0o755)


def submit(study, folder):
    """With an sbatch that runs the script at once, and programs from `folder`."""
    fake(folder, "sbatch", 'bash "$1" > "${1%.slurm}.log" 2>&1')
    path = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([study.directory / "runs/submit.sh"], env=os.environ | path, check=False)


def test_text_in_job_scripts_stays_text(tmp_path):
    odd = "it's $(touch ran) `touch ran`; 50%"
    slurm = fs.Slurm(4, gpus=True, options=["-A", "abc", f"--comment={odd}"])
    study = fs.scale(TUBE, bump, devices="4-8", directory=tmp_path / odd, slurm=slurm, quiet=True)
    assert study.pending == ["shardmap-4-64", "shardmap-8-in-8-64", "shardmap-8-in-8-128"]
    lines = (study.directory / "runs/shardmap-8-in-8-64.slurm").read_text().splitlines()
    options = [shlex.split(line)[1:] for line in lines if line.startswith("#SBATCH")]
    for wanted in (["--nodes=2"], ["--gpus-per-node=4"], ["-A", "abc"], [f"--comment={odd}"]):
        assert wanted in options
    fake(tmp_path, "srun", 'printf "%s\\n" "$@"; exit 3')
    submit(study, tmp_path)
    assert not list(tmp_path.rglob("ran"))
    given = (study.directory / "runs/shardmap-4-64.log").read_text().splitlines()
    assert str(study.directory) in given
    assert str(fs.Study(study.directory)).count("ended by status 3") == 3


def test_an_earlier_study_is_kept_and_other_files_are_left_alone(tmp_path):
    for counts in ([1], [2]):
        fs.scale(TUBE, bump, ranks=counts, directory=tmp_path, slurm=fs.Slurm(1), quiet=True)
    assert [p.name for p in Plan.load(tmp_path / "previous-1").points] == ["mpi-1-64"]
    (tmp_path / "mine/runs").mkdir(parents=True)
    with pytest.raises(ValueError, match="in the way"):
        fs.scale(TUBE, bump, devices=1, directory=tmp_path / "mine")


@pytest.mark.parametrize("cells", [[32, 48], [(32,), (48,)]])
def test_each_grid_has_its_own_curves(tmp_path, cells):
    study = fs.scale(TUBE, bump, ranks=2, cells=cells, directory=tmp_path, slurm=fs.Slurm(2))
    assert study.pending == ["mpi-2-32", "mpi-2-48"]


def test_a_run_that_hangs_is_ended(tmp_path):
    fake(tmp_path, "stuck", "exec sleep 100")
    options = QUICK | {"launcher": [tmp_path / "stuck"], "wall_limit": 0.1}
    assert "the wall limit" in str(fs.scale(TUBE, bump, ranks=2, directory=tmp_path, **options))


@pytest.mark.parametrize("factor", [1, 2, 3, 6, 8, 12, 4096, 1.5])
def test_weak_grids_grow_with_the_count(factor):
    assert math.prod(grown((32, 16, 8), factor)) == 4096 * factor
    assert grown((32, 1, 8), factor)[1] == 1
    assert grown((8, 8, 8), 27) == (24, 24, 24)


def test_numbers_are_read_as_people_type_them():
    for given in (
        "1,2,4",
        "[4, 2, 1]",
        ["1 2", "4"],
        "1-4",
        "1..4",
        np.array([1, 2, 4]),
        {1, 2, 4},
    ):
        assert text.counts(given, "devices") == [1, 2, 4]
    for given in ("2us", "2 µs", "2000 NS", 2e-6, "2e-6"):
        assert text.latency(given) == pytest.approx(2e-6)
    for given in ("25GB/s", "25 gb/s", "200Gb/s", "200 Gbit/s", "200gbps", "25 GBps", 25e9):
        assert text.bandwidth(given) == 25e9
    for given in ("80GB", "80 g", "H100", "NVIDIA H100", "A100-80GB", 80e9):
        assert text.capacity(given) == 80e9
    assert text.capacity("1 GiB") == 2**30
    assert cell_counts("64^3") == cell_counts("64³") == cell_counts("64**3") == (64, 64, 64)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("scale", "counts of devices"),
        ("scale --devices 0,1", "from 1 up"),
        ("scale --devices 1 --backend nccl", "unknown backend 'nccl'"),
        ("scale --devices 1 --kind medium", "strong, weak or both"),
        ("scale --devices 1 --cells 8,8,8 --cells 8,8", "other axes"),
        ("scale --devices 1 --latency 2", "lacks its unit"),
        ("scale --devices 1 --bandwidth fast", "25GB/s"),
        ("scale --devices 1 --slurm", "--per-node"),
        ("scale --devices 1 --gpus", "add --slurm"),
        ("scale --devices 1 --slurm --per-node 1 --sbatch '\"-A a\nb\"'", "line break"),
        ("scale --ranks 2 --launcher no-such-launcher", "no-such-launcher"),
        ("scale --collect nowhere", "holds no scaling study"),
        ("fit --memory 80", "lacks its unit"),
        ("fit --cells 1000000^3", "GPUs; use fewer cells"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(command, tmp_path, line, words):
    result = command(line)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    assert not list(tmp_path.iterdir())


def test_what_cannot_reach_the_runs_is_refused(tmp_path):
    lock, arrays = threading.Lock(), fs.Gas(rho=np.ones(64), p=1)
    for initial, words in ((lambda at: lock, "cannot be sent"), (arrays, "model's own grid")):
        with pytest.raises(ValueError, match=words):
            fs.scale(TUBE, initial, devices=[1, 2], directory=tmp_path)


def test_the_fewest_gpus_hold_the_grid_and_one_less_does_not():
    model = fs.Model(fs.Grid((8, 8, 8)), fs.Euler())
    answer = fs.fit(model, cells=1024, memory="H100", gpus="2,3")
    assert (answer.fewest, answer.fits) == (3, False)
    assert answer.bytes_needed[3] < answer.bytes_usable == 72e9 < answer.bytes_needed[2]
    states = answer.bytes_needed[2] / (1024**3 / 2 * 5 * 8)
    assert 4 < states < 5  # the input, three blocks, and some scratch space


@pytest.mark.slow
def test_fit_on_the_command_line(command):
    assert "fit on 1 GPU " in command("fit --cells 256^3").stdout
    assert command("fit --cells 1024 --gpu 40GB --gpus 4").exit_code == 1


@pytest.mark.slow
def test_all_backends_agree_from_the_command_line(command, tmp_path):
    line = "scale Orszag_Tang --devices 1,2 --backends ShardMap,MPI,auto-shard --cells 24x24"
    result = command(f"{line} --out study --seconds 0.05 --warm --launcher 'mpiexec -iface lo'")
    assert result.exit_code == 0, result.output
    report = json.loads((tmp_path / "study/scaling.json").read_text())
    answers = {p["name"]: p["answer"] for series in report["series"] for p in series["points"]}
    assert answers["mpi-2-24x24"] == answers["mpi-2-48x24"] == "same bits"
    assert answers["autoshard-2-48x24"] in ("same bits", "round-off")
    assert {curve["label"] for curve in report["projection"]["curves"]} == {"ShardMap", "MPI"}


@pytest.mark.slow
def test_job_scripts_run_and_are_collected(tmp_path):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    fake(tmp_path, "srun", f'shift 2; exec {shlex.quote(str(mpiexec))} -iface lo "$@"')
    model = fs.Model(fs.Grid((8, 8, 8)), fs.Euler(), sources=fs.SelfGravity(1.0), dtype="float32")
    options = {"kind": "strong", "slurm": fs.Slurm(1), "seconds": 0.01, "quiet": True}
    study = fs.scale(model, bump, devices=[1, 2], directory=tmp_path / "study", **options)
    submit(study, tmp_path)
    study = fs.Study(study.directory, fs.Network(cells=1024))
    assert (study.failed, study.pending, study.agree) == ([], [], True), study
    assert study.series[0]["points"][1]["processes"] == 2
    assert study.projection["curves"][1]["points"][-1]["seconds"]["collectives"] > 12 * 5e-6


@pytest.mark.slow
def test_the_benchmarks_run():
    folder = Path(__file__).parents[1] / "benchmarks"
    table = launch.python(folder / "rolls.py", "--cells", 16).stdout.splitlines()
    assert ["all-gather" in line for line in table[2:]] == [True, False, False]
    peers = launch.python(folder / "peers.py", "--cells", 8, "--seconds", 0.01)
    assert peers.stdout.count("M/s") == 2
