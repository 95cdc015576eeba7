"""Runs `BACKEND` arguments, and compares spectra and PDFs with NumPy's of the whole grid."""

import sys

import numpy as np

import fluidshard as fs


def rough(at):
    v = [0.3 + at.noise(1), at.noise(2), 0.5 * at.noise(3)]
    A = [0.02 * at.noise(seed) for seed in (4, 5, 6)]
    return fs.Gas(rho=np.exp(at.noise(7)), p=2 + at.noise(8), v=v, A=A)


def make(cells, **options):
    grid = fs.Grid(cells, upper=(1.0, 1.3, 0.6)[: len(cells)])
    return fs.Model(grid, fs.MHD(), **options).state(rough)


def shell_sums(grid, components):
    """The modes, the power and the power along k in each shell, from the full complex FFT."""
    pairs = zip(grid.cells, grid.spacing, strict=True)
    k = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(n, h) for n, h in pairs), indexing="ij")
    size, dk = np.linalg.norm(k, axis=0), 2 * np.pi / max(grid.upper[a] for a in grid.axes)
    modes = [np.fft.fftn(c, norm="forward") for c in components]
    along = sum(c * m for c, m in zip(k, modes, strict=False)) / np.where(size, size, 1)
    shell = np.floor(size / dk + 0.500001).astype(int).ravel()
    rows = (np.full(size.shape, dk), sum(abs(m) ** 2 for m in modes), abs(along) ** 2)
    return [np.bincount(shell, row.ravel()) / dk for row in rows]


def vorticity(v, grid, periodic):
    def slope(q, axis):
        if axis not in grid.axes:
            return 0 * q
        if periodic[axis]:
            return (np.roll(q, -1, axis) - np.roll(q, 1, axis)) / (2 * grid.spacing[axis])
        return np.gradient(q, grid.spacing[axis], axis=axis)

    curl = [slope(v[a - 1], (a + 1) % 3) - slope(v[a - 2], (a + 2) % 3) for a in range(3)]
    return curl[2] if len(grid.axes) == 2 else np.linalg.norm(curl, axis=0)


def check(data, state, **options):
    gas, grid = state.gather(), state.grid
    curl = vorticity(gas.v, grid, state.domain.layout.periodic)
    for field, components in (
        ("kinetic", np.sqrt(gas.rho / 2) * gas.v),
        ("velocity", gas.v / np.sqrt(2)),
        ("magnetic", gas.B / np.sqrt(2)),
        ("vorticity", curl[None]),
    ):
        found = fs.spectrum(data, field, **options)
        modes, power, along = shell_sums(grid, components)
        close = {"rtol": 0, "atol": 1e-13 * power.max(), "err_msg": field}
        np.testing.assert_array_equal(found.modes, modes.round())
        np.testing.assert_allclose(found.power, power, **close)
        mean = (components**2).sum(0).mean()
        np.testing.assert_allclose(found.power.sum() * found.dk, mean, rtol=1e-13)
        if field in ("kinetic", "velocity"):
            np.testing.assert_allclose(found.compressive, along, **close)
            np.testing.assert_allclose(found.solenoidal, power - along, **close)

    found, logs = fs.pdf(data, "rho", weight="mass", bins=9, **options), np.log10(gas.rho)
    density, edges = np.histogram(logs, 9, weights=gas.rho, density=True)
    np.testing.assert_allclose([*found.density, *found.edges], [*density, *10**edges], rtol=1e-12)
    mean = np.average(logs, weights=gas.rho)
    variance = np.average((logs - mean) ** 2, weights=gas.rho)
    np.testing.assert_allclose([found.mean, found.std**2], [mean, variance], rtol=1e-12)
    found = fs.pdf(data, "vorticity", range=(2, 10), bins=4, **options)
    shares = np.histogram(curl, [-np.inf, 2, 4, 6, 8, 10, np.inf])[0] / curl.size
    np.testing.assert_allclose([found.below, *2 * found.density, found.above], shares, rtol=1e-13)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        print(argument, flush=True)
        state = make((10, 9, 6), parallel=eval(argument, vars(fs)), boundaries={"y": fs.outflow})
        check(state, state)
