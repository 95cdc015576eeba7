"""Stored files, through our reader and other people's."""

import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import after, assert_same, swirl
from launch import script

import fluidshard as fs

VERSION_1 = Path(__file__).parent / "data" / "version-1"


def stored_run(directory, cells):
    grid = fs.Grid(cells, (-1, 0, 2)[: len(cells)], (1, 3, 3)[: len(cells)])
    model = fs.Model(grid, fs.MHD(), boundaries=fs.outflow)
    cheap = fs.Snapshots([0.01], fields=["Density", "v"], dtype="float32", x=0.1, name="cut")
    series = [fs.Snapshots([0, 0.01]), *[cheap] * (len(cells) > 1)]
    result = fs.run(model, swirl(True), until=0.01, directory=directory, snapshots=series)
    return fs.open(directory), result.state.gather()


@pytest.fixture(scope="module", params=[(9,), (9, 6), (9, 6, 5)], ids=str)
def stored(request, tmp_path_factory):
    return stored_run(tmp_path_factory.mktemp("a <run> & more"), request.param)


def test_lazy_arrays_index_like_numpy(stored):
    run, gas = stored
    for file in (run.snapshots[-1], run.checkpoints[-1]):
        assert (file.rho.shape, file.B.shape) == (gas.rho.shape, gas.B.shape)
        for index in [..., -1, np.s_[1:7:2], np.s_[..., ::-2], np.s_[..., 2], np.s_[3:1], [0, 2]]:
            np.testing.assert_array_equal(file.p[index], gas.p[index], strict=True)
            np.testing.assert_array_equal(file.B[index], gas.B[index], strict=True)
        np.testing.assert_array_equal(file.vy, gas.v[1])
        assert file.settings["riemann"] == "hlld"
        assert file.versions["fluidshard"] == fs.__version__
    assert_same(run.checkpoints[-1].gather(), gas)


def test_a_slice_holds_just_what_was_chosen(stored):
    run, gas = stored
    if gas.rho.ndim == 1:
        assert list(run.series) == ["snapshot"]
        return
    [cut] = run.series["cut"]
    assert cut.names == ["rho", "vx", "vy", "vz"]
    np.testing.assert_array_equal(cut.v, gas.v[:, 4:5].astype(np.float32), strict=True)
    assert cut.grid.centers[0] == pytest.approx([0], abs=1e-15)
    with pytest.raises(AttributeError, match="no p in this file"):
        _ = cut.p
    with pytest.raises(ValueError, match="this needs p"):
        fs.plot(cut, "mach")


def test_vtk_finds_each_value_in_its_place(stored):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOHDF import vtkHDFReader

    run, gas = stored
    for snapshot in (files[-1] for files in run.series.values()):
        reader, grid = vtkHDFReader(), snapshot.grid
        reader.SetFileName(str(snapshot.path))
        reader.Update()
        image = reader.GetOutput()
        assert image.GetDimensions() == (*(n + 1 for n in grid.cells), 1, 1)[:3]
        assert image.GetBounds()[: 2 * grid.ndim] == pytest.approx(
            np.ravel([grid.lower, grid.upper], "F")
        )
        np.testing.assert_array_equal(
            vtk_to_numpy(image.GetCellData().GetArray("vy")), snapshot.vy[...].ravel("F")
        )
    np.testing.assert_array_equal(run.snapshots[-1].vy, gas.v[1])


def test_xarray_and_yt(stored):
    run, gas = stored
    snapshot = run.snapshots[-1]
    np.testing.assert_array_equal(snapshot.to_xarray().p.sel(x=0.01, method="nearest"), gas.p[4])
    dataset = snapshot.to_yt(length_unit="pc", mass_unit="Msun", time_unit="Myr")
    cells = dataset.covering_grid(0, dataset.domain_left_edge, dataset.domain_dimensions)
    np.testing.assert_allclose(cells["gas", "density"].to("Msun/pc**3").d.squeeze(), gas.rho)
    beta = cells["gas", "plasma_beta"].to("").d.squeeze()
    np.testing.assert_allclose(beta, 2 * gas.p / (gas.B**2).sum(0))
    assert dataset.current_time.to("Myr") == pytest.approx(0.01)


def test_a_movie_has_a_frame_for_each_snapshot_on_one_scale(stored, tmp_path):
    from PIL import Image

    run, _ = stored
    last = fs.plot(run, ["rho", "p"], movie=tmp_path / "a.gif")
    assert Image.open(tmp_path / "a.gif").n_frames == 2
    if run.snapshots[0].grid.ndim == 2:
        values = [snapshot.rho[...] for snapshot in run.snapshots]
        assert last.axes[0].images[0].get_clim() == (np.min(values), np.max(values))


def test_reading_starts_no_backend_and_no_mpi():
    script(f"""
        import sys, fluidshard as fs, jax._src.xla_bridge as bridge
        run = fs.open({str(VERSION_1)!r})
        fs.plot(run.checkpoints[-1], "current"), fs.plot(run.snapshots[0]), fs.plot(run.history)
        assert not bridge.backends_are_initialized() and "mpi4py.MPI" not in sys.modules
    """)


def test_float32_coordinates_increase_strictly(tmp_path):
    model = fs.Model(fs.Grid(32768, 1000, 1001), fs.Euler(), dtype="float32")
    fs.run(model, fs.Gas(rho=1, p=1), until=0, directory=tmp_path, snapshots=[0])
    with h5py.File(fs.open(tmp_path).snapshots[0].path) as file:
        assert (np.diff(file["x"]) > 0).all()
        assert file["rho"].dtype == np.float32


def test_a_newer_format_or_a_changed_header_is_refused(tmp_path):
    for name, value, error in (("format_version", 2, "newer"), ("time", 5.0, "header")):
        path = shutil.copy(VERSION_1 / "snapshot_00001.vtkhdf", tmp_path)
        with h5py.File(path, "r+") as file:
            file.attrs[name] = value
        with pytest.raises((ValueError, fs.DamagedFileError), match=error):
            fs.open(path)


def version_1_run(directory, until):
    """This made tests/data/version-1, with until=0.1. Those files must never be made again."""

    def initial(at):
        bump = at.x * (1 - at.x) * at.y * (1 - at.y)
        return fs.Gas(rho=1 + at.x, p=1 + at.y, v=(at.y, 0.5, 0), B=(0, 0, 1), A=(0, 0, bump))

    # In these files, every face beyond the side has the field of the side itself.
    outflow = replace(fs.outflow, image=lambda distance: distance % 2)
    model = fs.Model(fs.Grid((6, 4)), fs.MHD(1.4), boundaries={"x": fs.outflow})
    as_written = fs.Model(model.grid, model.physics, boundaries={"x": outflow})
    result = fs.run(model, initial, until=until, directory=directory, snapshots=fs.Every(time=0.1))
    return result, after(as_written, initial, until=0.1)


def test_format_version_1_opens_and_resumes(tmp_path):
    run = fs.open(shutil.copytree(VERSION_1, tmp_path / "run"))
    for file in (*run.snapshots, *run.checkpoints):
        file.verify()
    np.testing.assert_allclose(run.snapshots[0].rho[:, 2], 1 + (np.arange(6) + 0.5) / 6)
    assert run.history.time.tolist() == [0, 0.1]
    assert run.history.mass[0] == pytest.approx(1.5)
    gas = run.checkpoints[0].gather()
    np.testing.assert_array_equal(run.snapshots[1].B, gas.B)
    result, wanted = version_1_run(run.path, 0.2)
    assert_same(gas, wanted, 1e-12)
    assert 0 < result.steps < result.state.step
    assert [snapshot.time for snapshot in run.snapshots] == [0, 0.1, 0.2]
