"""Writes docs/validation.md and its pictures. It takes about two minutes on one core."""

import logging
import platform
import sys
from pathlib import Path

import jax
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image

from fluidshard import problems

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

import athena  # noqa: E402
from schemes import SCHEMES, error, solve  # noqa: E402

PLAIN = ("plm", "ppm", "weno_z")
TUBES = {"sod": "linear", "einfeldt": "log", "leblanc": "log"}  # and the scale of their pictures
HARD = {
    "double-mach": 360,
    "quirk": (400, 10),
    "noh": 96,
    "low-beta-blast": 128,
    "current-sheet": 96,
    "jet": 80,
}


def table(header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def panels(layout, size, **options):
    figure = Figure(size, dpi=90, layout="constrained")
    return figure, figure.subplot_mosaic(layout, **options)


def picture(figure, name, description):
    """Saves it with a palette, which keeps the repository small."""
    canvas, path = FigureCanvasAgg(figure), f"pictures/validation-{name}.png"
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.quantize(256, Image.Quantize.MAXCOVERAGE).save(ROOT / "docs" / path, optimize=True)
    return f"![{description}]({path})"


def draw_map(panel, grid, values, title, **options):
    extent = [end for pair in zip(grid.lower, grid.upper, strict=True) for end in pair][:4]
    panel.set(title=title, xticks=[], yticks=[])
    return panel.imshow(values.T, origin="lower", extent=extent, **options)


def waves():
    cases = {
        "sound, 1D": [problems.linear_wave(n, "sound", 1e-8) for n in (32, 64)],
        "fast, 1D": [problems.linear_wave(n, "fast", 1e-8) for n in (32, 64)],
        "slow, 1D": [problems.linear_wave(n, "slow", 1e-8) for n in (32, 64)],
        "sound, 2D": [problems.linear_wave((2 * n, n), "sound", 1e-8) for n in (16, 32)],
        "circular Alfvén, 2D": [problems.circular_alfven((2 * n, n)) for n in (32, 64)],
    }

    def entry(name, scheme):
        coarse, fine = (error(p, solve(p, **SCHEMES[scheme])[1]) for p in cases[name])
        amplitude = 0.1 if "circular" in name else 1e-8
        return f"{fine / amplitude:.1e} ({np.log2(coarse / fine):.1f})"

    rows = [
        [name, " x ".join(map(str, pair[1].grid.cells)), *(entry(name, s) for s in PLAIN)]
        for name, pair in cases.items()
    ]
    return f"""## Smooth waves

The error after one period, over the amplitude. In brackets is the order of convergence from half as
many cells per axis. The 2D waves are oblique to the grid. All but the last have an amplitude of
1e-8.

{table(["wave", "cells", *PLAIN], rows)}"""


def tubes():
    figure, panel = panels([[*TUBES], [f"{name} p" for name in TUBES]], (11, 5.5), sharex=True)
    rows = []
    for name, scale in TUBES.items():
        problem = problems.CATALOGUE[name](400)
        states = {scheme: solve(problem, **SCHEMES[scheme])[1] for scheme in SCHEMES}
        rows.append([name, *(f"{error(problem, state):.2e}" for state in states.values())])
        x, exact = problem.grid.centers[0], problem.solution(problem.until)
        for key, variable in ((name, "rho"), (f"{name} p", "p")):
            for scheme in PLAIN:
                panel[key].plot(x, getattr(states[scheme], variable), linewidth=1, label=scheme)
            panel[key].plot(x, getattr(exact, variable), "k--", linewidth=0.8, label="exact")
            panel[key].set(ylabel=variable, yscale=scale)
        panel[name].set_title(name)
    panel["sod"].legend(frameon=False)
    return f"""## Shock tubes

The error against the exact solution, on 400 cells.

{table(["tube", *SCHEMES], rows)}

{picture(figure, "tubes", "Density and pressure in three tubes")}"""


def against_athena():
    names, schemes, rows = list(athena.CASES), ("plm", "ppm"), []
    lines, line = panels([names[:3]], (11, 3))
    maps, panel = panels([[f"{n} {s}" for n in names[3:]] for s in (*schemes, "")], (9, 7))
    for name in names:
        grid = athena.CASES[name][0].grid
        answers = {scheme: athena.answer(name, **SCHEMES[scheme]) for scheme in schemes}
        ratios = (f"{athena.ratio(name, gas, scheme):.3f}" for scheme, gas in answers.items())
        rows.append([name, " x ".join(map(str, grid.cells)), *ratios])
        rho = {scheme: gas.rho.reshape(grid.shape) for scheme, gas in answers.items()}
        rho[""] = wanted = athena.reference(name)["converged"][0].reshape(grid.shape)
        for scheme, values in rho.items():
            label = scheme or "Athena++, finer"
            if grid.ndim == 1:
                style = "-" if scheme else "k--"
                line[name].plot(grid.centers[0], values.ravel(), style, linewidth=0.9, label=label)
                line[name].set(title=name, ylabel="rho")
            else:
                middle, title = values[..., grid.shape[2] // 2], name * (scheme == "plm")
                limits = {"vmin": wanted.min(), "vmax": wanted.max()}
                draw_map(panel[f"{name} {scheme}"], grid, middle, title, **limits)
                panel[f"{names[3]} {scheme}"].set_ylabel(label)
    line[names[0]].legend(frameon=False)
    return f"""## Against Athena++

Our error over that of Athena++ with the same scheme on the same grid: VL2 and PLM, or RK3 and PPM.
Errors are L1 norms against a finer Athena++ run, and the ratio is their geometric mean over rho, v,
p and B. [The answers](../tests/data/athena/README.md) are kept with the tests.

{table(["problem", "cells", *schemes], rows)}

{picture(lines, "athena-lines", "Density in three tubes, with that of Athena++")}

{picture(maps, "athena-maps", "Density in four flows, above that of Athena++")}"""


def hard_problems():
    names, rows = list(HARD), []
    layout = [[names[0]] * 4, [names[1]] * 4, names[2:]]
    figure, panel = panels(layout, (11, 7.2), height_ratios=[3, 0.6, 3.4])
    for name, cells in HARD.items():
        problem = problems.CATALOGUE[name](cells)
        first, last = solve(problem)
        gas, done, updates = last.gather(), last.repairs, int(last.step) * problem.grid.size
        energy = max(state.totals()["energy"] for state in (first, last))
        counts = done.first_order_cells, done.entropy_cells, done.floored_cells
        rows.append(
            [
                name,
                " x ".join(map(str, problem.grid.cells)),
                f"{int(last.step)} ({done.shortened_steps:.0f})",
                *(f"{count / updates:.2g}" for count in counts),
                f"{(done.entropy_energy + done.floor_energy) / energy:.2g}",
                f"{gas.p.min():.2g}",
            ]
        )
        norm = LogNorm() if name == "jet" else None
        image = draw_map(panel[name], problem.grid, gas.rho, name, norm=norm)
        if name != "quirk":
            figure.colorbar(image, shrink=0.6, pad=0.02)
    header = ["problem", "cells", "steps (shortened)", "first order", "entropy", "floors"]
    return f"""## Hard problems

On defaults. The [repairs](methods.md#keeping-the-gas-physical) are shares of all cell updates, and
the energy that they added is a share of the total.

{table([*header, "energy added", "least p"], rows)}

{picture(figure, "hard", "Density in six hard problems")}"""


def main():
    logging.getLogger("fluidshard").setLevel(logging.ERROR)
    parts = [
        f"""# Validation

`python benchmarks/validation.py` writes this page and its pictures, here with JAX {jax.__version__}
on an {platform.machine()} CPU. All runs are in float64 at cfl 0.3, with `hllc` or `hlld`. `plm`
goes with `vl2`, which is the default, and the other schemes with `rk3`. An error against an exact
solution is the root of the sum of squares of each variable's mean absolute error."""
    ]
    for section in (waves, tubes, against_athena, hard_problems):
        parts.append(section())
        print(parts[-1], end="\n\n", flush=True)
    (ROOT / "docs" / "validation.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
