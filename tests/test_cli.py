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
