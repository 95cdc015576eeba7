"""The gallery's scripts run on small grids."""

import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHECKS = {
    "rayleigh_taylor": (32, lambda state: abs(state.v).max() > 0.05),
    "turbulence": (8, lambda state: 0.3 < (state.v**2).sum(0).mean() < 8),
    "collapse": (12, lambda state: state.rho.max() > 3),
    "cloud": (12, lambda state: state.scalars["cloud"].max() > 0.5),
    "reconnection": (24, lambda state: state.div_B() < 1e-13 and abs(state.v).max() > 0.05),
}


@pytest.mark.parametrize(
    "name",
    [n if n == "rayleigh_taylor" else pytest.param(n, marks=pytest.mark.slow) for n in CHECKS],
)
def test_simulation(name, tmp_path, monkeypatch):
    cells, plausible = CHECKS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, str(cells)])
    assert plausible(runpy.run_path(str(ROOT / "simulations" / f"{name}.py"))["state"])
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
    assert f"pictures/{name}.png" in (ROOT / "docs" / "gallery.md").read_text()
    assert (ROOT / "docs" / "pictures" / f"{name}.png").exists()
