"""Power spectra and PDFs, against NumPy and theory."""

from pathlib import Path

import numpy as np
import pytest
from launch import python, script
from statistics_cases import check, make, rough

import fluidshard as fs

RUNNER = Path(__file__).with_name("statistics_cases.py")


@pytest.mark.parametrize("cells", [(37,), (12, 7), (1, 10), (8, 6, 4)])
def test_one_device(cells):
    state = make(cells)
    check(state, state)


def test_blocks_that_are_uneven_or_empty():
    python(RUNNER, "AutoShard(split=(4,2))", "ShardMap(split=(2,2,2))", devices=8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "backends"),
    [(4, "MPI(split=(2,2)) MPI(split=(1,1,4))"), (3, "ShardMap() AutoShard()")],
)
def test_several_processes(ranks, backends):
    python(RUNNER, *backends.split(), ranks=ranks)


def test_waves_fall_in_their_shells_in_cgs_and_float32():
    side, rho, speed = 3e21, 1e-24, 1e7

    def waves(at):
        x, y = 2 * np.pi * at.x / side, 2 * np.pi * at.y / side
        v = (speed * np.sin(3 * x) + 2 * speed * np.cos(8 * y), 0, 0)
        return fs.Gas(rho=rho, p=rho * speed**2, v=v)

    model = fs.Model(fs.Grid((32, 8), upper=(side, side / 4)), fs.Euler(), dtype="float32")
    found = fs.spectrum(model.state(waves))
    assert found.k[3] * side == pytest.approx(6 * np.pi)
    shells = np.eye(len(found.k))
    for part, wanted in ((found.compressive, shells[3] / 4), (found.solenoidal, shells[8])):
        np.testing.assert_allclose(part * found.dk / (rho * speed**2), wanted, atol=1e-6)


def test_uniform_gas_and_bad_input():
    state = fs.Model(fs.Grid((8, 8)), fs.MHD()).state(fs.Gas(rho=2, p=1, B=(0, 0, 0)))
    flat = fs.pdf(state)
    assert (flat.density * np.diff(np.log10(flat.edges))).max() == pytest.approx(1)
    assert (flat.mean, flat.std) == pytest.approx((np.log10(2), 0), abs=1e-8)
    still, weak = fs.pdf(state, "speed", log=True), fs.pdf(state, "beta")
    assert (still.below, weak.above) == (1, 1)
    for result in (flat, still, fs.spectrum(state)):
        result.plot().draw_without_rendering()
    euler = fs.Model(fs.Grid(8), fs.Euler()).state(fs.Gas(rho=1, p=1))
    for call, message in (
        (lambda: fs.spectrum(state, "kinetik"), "unknown field.*rho.*kinetic"),
        (lambda: fs.spectrum(state, "beta"), "not finite"),
        (lambda: fs.spectrum(euler, "magnetic"), "needs Bx"),
        (lambda: fs.spectrum(state, parallel=fs.ShardMap()), "is for files"),
        (lambda: fs.spectrum(np.ones(4)), "not of ndarray"),
        (lambda: fs.pdf(state, weight="light"), '"volume" or "mass"'),
        (lambda: fs.pdf(state, bins=0), "at least 1"),
        (lambda: fs.pdf(state, range=(0, 1)), "positive unless log=False"),
        (lambda: fs.pdf(state, "vx", range=(1, 1)), "must rise"),
        (lambda: fs.pdf(state, range=3), "two finite numbers"),
        (lambda: fs.Statistics([1]), "nothing to measure"),
        (lambda: fs.Statistics([1], pdfs=["rho", "density"]), "two PDFs"),
        (lambda: fs.Statistics([1], pdfs="rho", name="a/b"), "name must be"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_plots_show_the_numbers():
    state = make((16, 16))
    kinetic, density = fs.spectrum(state), fs.pdf(state)
    total, solenoidal, _ = kinetic.plot().axes[0].lines
    np.testing.assert_array_equal(total.get_xydata().T, [kinetic.k[1:9], kinetic.power[1:9]])
    np.testing.assert_array_equal(solenoidal.get_ydata(), kinetic.solenoidal[1:9])
    ax = (figure := density.plot()).axes[0]
    np.testing.assert_array_equal(ax.patches[0].get_data().values, density.density)
    assert fs.pdf(state, weight="mass").plot(ax) is figure
    assert len(ax.get_legend().texts) == 2


def test_a_run_writes_resumes_and_sets_aside_statistics(tmp_path):
    model = fs.Model(fs.Grid((12, 10), upper=(1.0, 1.3)), fs.MHD())
    pdfs = ["mach", {"field": "rho", "weight": "mass", "bins": 5}]
    outputs = [fs.Statistics(fs.Every(time=0.002), spectra="kinetic,B", pdfs=pdfs), [0.006]]
    for until in (0.004, 0.006):
        result = fs.run(
            model, rough, until=until, directory=tmp_path, snapshots=outputs, quiet=True
        )
    run = fs.open(tmp_path)
    assert [each.time for each in run.statistics] == pytest.approx([0, 0.002, 0.004, 0.006])
    last = fs.open(tmp_path / "statistics_00003.stats.h5")
    for stored, wanted in (
        (last.spectra["kinetic"], fs.spectrum(result.state)),
        (last.spectra["B"], fs.spectrum(result.state, "B")),
        (last.pdfs["rho_by_mass"], fs.pdf(result.state, **pdfs[1])),
    ):
        np.testing.assert_equal(vars(stored), vars(wanted))
    for file in (run.snapshots[0], run.checkpoints[-1]):
        check(file, result.state)

    (path := tmp_path / "statistics_00001.stats.h5").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(fs.DamagedFileError):
        run.statistics[1]
    fs.run(model, rough, until=0.001, directory=tmp_path, start_over=True, quiet=True)
    assert not run.statistics

    euler, late = fs.Model(model.grid, fs.Euler()), fs.Statistics([9], pdfs="beta")
    with pytest.raises(ValueError, match="needs Bx"):
        fs.run(euler, fs.Gas(rho=1, p=1), until=9, directory=tmp_path / "no", snapshots=late)
    assert not (tmp_path / "no").exists()


@pytest.mark.slow
def test_ranks_write_statistics_and_share_a_file(tmp_path):
    script(
        """
        import numpy as np, fluidshard as fs
        from statistics_cases import check, rough

        model = fs.Model(fs.Grid((12, 11), upper=(1.0, 1.3)), fs.MHD())
        outputs = [fs.Statistics([0.002], spectra="current"), [0.002]]
        state = fs.run(model, rough, until=0.002, directory="run", snapshots=outputs).state
        check(fs.open("run").snapshots[0], state, parallel=fs.MPI())
        fs.pdf(state).plot().savefig(f"{model.parallel.process}.png")
        if model.parallel.process:
            stored = fs.open("run").statistics[0].spectra["current"]
            np.testing.assert_allclose(stored.power[1:], fs.spectrum("run", "current").power[1:])
        """,
        ranks=2,
        cwd=tmp_path,
    )
    assert [path.name for path in tmp_path.glob("*.png")] == ["0.png"]
