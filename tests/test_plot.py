import numpy as np
import pytest
from matplotlib.colors import LogNorm
from numpy import cos, pi, sin

import fluidshard as fs


@pytest.fixture(scope="module")
def cube():
    def initial(at):
        v, B = (0, sin(2 * pi * at.x), 0), (0, 0, cos(2 * pi * at.y))
        return fs.Gas(rho=1 + at.x + 10 * at.z, p=10 ** (4 * at.y), v=v, B=B)

    return fs.Model(fs.Grid((64, 48, 5)), fs.MHD(gamma=2)).state(initial)


def shown(figure):
    return figure.axes[0].images[0].get_array().T


def test_slices_lines_and_projections_show_the_right_cells(cube):
    rho = cube.gather().rho
    np.testing.assert_array_equal(shown(fs.plot(cube)), rho[:, :, 2])
    np.testing.assert_array_equal(shown(fs.plot(cube, "Density", x=1)), rho[-1])
    np.testing.assert_allclose(shown(fs.plot(cube, project="z")), rho.mean(2))
    line = fs.plot(cube, y=0, z=0.3).axes[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), rho[:, 0, 1])


def test_derived_fields(cube):
    x, y = np.meshgrid(*cube.grid.centers[:2], indexing="ij")
    rho, p = 6 + x, 10 ** (4 * y)
    for name, wanted in {
        "speed": abs(sin(2 * pi * x)),
        "Mach number": abs(sin(2 * pi * x)) / np.sqrt(2 * p / rho),
        "vorticity": abs(2 * pi * cos(2 * pi * x)),
        "current": abs(2 * pi * sin(2 * pi * y)),
        "plasma_beta": 2 * p / cos(2 * pi * y) ** 2,
    }.items():
        np.testing.assert_allclose(shown(fs.plot(cube, name)), wanted, 0.004)


def test_scales_suit_the_values(cube, tmp_path):
    figure = fs.plot(cube, ["p", "vy"])
    pressure, velocity = (panel.images[0] for panel in figure.axes[:2])
    assert isinstance(pressure.norm, LogNorm)
    assert velocity.norm.vmin == -velocity.norm.vmax
    figure.savefig(tmp_path / "cube.png")
    assert (tmp_path / "cube.png").read_bytes().startswith(b"\x89PNG")


def test_field_lines_follow_the_field():
    problem = fs.problems.field_loop(64)
    figure = fs.plot(problem.model().state(problem.initial), "B", field_lines=True)
    radii = np.hypot(*figure.axes[0].collections[0].get_paths()[10].vertices.T)
    assert 0 < np.ptp(radii) < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [({"field": "rh"}, "choose from"), ({"z": 2}, "outside"), ({"project": "w"}, "no axis")],
)
def test_mistakes_are_named(cube, options, message):
    with pytest.raises(ValueError, match=message):
        fs.plot(cube, **options)
