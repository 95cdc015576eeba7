"""High order and repairs on the command line."""

import re

import pytest
from test_cli import command  # noqa: F401

import fluidshard as fs

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("options", "methods", "directory"),
    [
        ("--reconstruction ppm", "hllc, ppm, rk3", "sod-ppm"),
        (
            "--reconstruction WENO-Z --characteristic",
            "hllc, characteristic weno_z, rk3",
            "sod-characteristic-weno_z",
        ),
        pytest.param(
            "--reconstruction ppm --integrator vl2",
            "hllc, ppm, vl2",
            "sod-ppm-vl2",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "--characteristic --limiter minmod",
            "hllc, characteristic plm (minmod), vl2",
            "sod-characteristic-plm-minmod",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_high_order_takes_rk3_unless_told_otherwise(command, options, methods, directory):
    told = command(f"run sod {options}").stdout
    assert methods in told
    assert "none were needed" in told
    assert fs.open(directory).checkpoints[-1].time == 0.2


@pytest.mark.slow
def test_the_summary_tells_of_repairs_and_of_what_is_conserved_besides(command):
    told = " ".join(command("run low-beta-blast --cells 64").stdout.split())
    assert re.search(r"repairs .*pressure from entropy in \d+ cell updates", told)
    assert float(re.search(r"energy (\S+), besides what the repairs added", told)[1]) < 1e-13
