import pytest
from typer.testing import CliRunner

from fluidshard.cli import app
from fluidshard.cli.common import cell_counts
from fluidshard.problems import CATALOGUE


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line, catch_exceptions=False)


def test_without_a_name_the_problems_are_listed(command):
    assert set(CATALOGUE) <= set(command("run").stdout.split())


def test_a_run_gives_a_picture_and_a_summary(command, tmp_path):
    result = command("run Orszag_Tang --cells 64x64 --until 0.1")
    assert result.exit_code == 0
    for words in ("to time 0.1", "compile", "updates per second", "conservation", "div B"):
        assert words in result.stdout
    assert (tmp_path / "orszag-tang.png").stat().st_size > 10_000


def test_the_same_command_resumes_and_another_does_not_clash(command, tmp_path):
    assert command("run sod --wall-limit 0.001s --until 1000").exit_code == 75
    assert "resuming" not in command("run sod --until 0.1").stderr
    assert "no steps were left" in command("run sod --until 0.1").stdout
    assert "resuming" not in command("run sod --until 0.1 --cells 40 --riemann hll").stderr
    assert "resuming" in command("run sod --until 0.2 --cells 40 --riemann hll").stderr
    folders = {path.name for path in tmp_path.iterdir() if path.is_dir()}
    assert folders == {"sod", "sod-until0.1", "sod-hll-40"}
    refused = command("run sod --cells 40 --directory sod")
    assert (refused.exit_code, "cells: was [400], now [40]" in refused.stderr) == (2, True)


def test_stored_output_is_described_and_drawn(command, tmp_path):
    command("run orszag-tang --cells 64 --until 0.1 --snapshots 0.05 --directory out")
    told = command("info out --verify").stdout
    for words in ("3, from time 0 (step 0) to time 0.1", "hlld", "all checksums match"):
        assert words in told
    assert "fluidshard snapshot, version 1" in command("info out/snapshot_00001.vtkhdf").stdout
    for line, file in {
        "plot out current,beta --field-lines --snapshot 1": "out.png",
        "plot out --history": "out-history.png",
        "plot out/snapshot_00002.vtkhdf mach --y 0.3 -o line.svg": "line.svg",
        "plot out --movie": "out.gif",
    }.items():
        assert command(line).stdout.strip() == file
        assert (tmp_path / file).stat().st_size > 5000
    for line, message in {
        "plot out --snapshot 9": "there are 3",
        "plot out --history entropy": "has no 'entropy'",
        "plot nowhere": "no file or directory",
        "info out.png": "is not fluidshard's",
    }.items():
        assert message in command(line).stderr


def test_options_reach_the_model(command, tmp_path):
    result = command("run sod --riemann HLL --limiter minmod --precision float32 -o [a]/b.pdf")
    for words in ("hll, plm (minmod), vl2", "float32", "exact solution", "[a]/b.pdf"):
        assert words in result.stdout
    assert (tmp_path / "[a]/b.pdf").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run orzag-tang", "did you mean orszag-tang"),
        ("run rotor --riemann hllc", "no magnetic waves"),
        ("run sod --cells many", "whole numbers"),
        ("run sod --cells 1,024", "ambiguous"),
        ("run sod --cfl 2", "unstable"),
        ("run sod --until -1", "before"),
        ("run sedov --cells 9000,9000,9000", "memory"),
        ("run sod -o sod.txt", "suffix"),
    ],
)
def test_mistakes_get_one_line(command, line, message):
    result = command(line)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("text", ["64,32", "64X32", "(64, 32)", "64 32", "64×32", "64,32,"])
def test_cells_as_people_type_them(text):
    assert cell_counts(text) == (64, 32)
