"""`fluidshard run`: a standard problem, a picture of it and a summary."""

import difflib
import math
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from rich.progress import Progress
from typer import Argument, Option

from fluidshard import options, parallel
from fluidshard.cli.common import cell_counts, console, plain_errors, print_rows
from fluidshard.evolve import March
from fluidshard.io.plot import plot
from fluidshard.io.quantities import variables
from fluidshard.physics.equations import number
from fluidshard.physics.reconstruction import PLM
from fluidshard.problems import CATALOGUE, Problem
from fluidshard.state import State


def _one_of(what: str, *names: str) -> Any:
    return Option(*names, help=f"One of {', '.join(options.NAMED[what])}.")


def run(
    problem: Annotated[str | None, Argument(help="Leave it out for a list.")] = None,
    cells: Annotated[str | None, Option(help="Along x, or per axis: 128,64.")] = None,
    until: Annotated[float | None, Option(help="The end time.")] = None,
    riemann: Annotated[str | None, _one_of("riemann")] = None,
    reconstruction: Annotated[str, _one_of("reconstruction")] = "plm",
    limiter: Annotated[str | None, _one_of("limiter")] = None,
    integrator: Annotated[str, _one_of("integrator")] = "vl2",
    cfl: Annotated[float, Option(help="The Courant number.")] = 0.3,
    dtype: Annotated[str, Option("--dtype", "--precision", help="float64 or float32.")] = "float64",
    kernel: Annotated[str, _one_of("kernel")] = "auto",
    backend: Annotated[str | None, Option(help="mpi, shardmap or autoshard.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="The picture's file.")] = None,
) -> None:
    """Run a standard problem, then draw it and sum it up."""
    if problem is None:
        print_rows({name: str(make.__doc__).splitlines()[0] for name, make in CATALOGUE.items()})
        return
    with plain_errors():
        name = _problem_name(problem)
        setup = CATALOGUE[name](cell_counts(cells))
        end = setup.until if until is None else float(number(until, "--until"))
        picture = _picture_path(output or Path(f"{name}.png"))
        model = setup.model(
            riemann=riemann,
            reconstruction=_reconstruction(reconstruction, limiter),
            integrator=integrator,
            cfl=cfl,
            dtype=dtype,
            kernel=kernel,
            parallel=parallel.named(backend),
        )
        first = model.state(setup.initial)
        with Progress(console=console(stderr=True), transient=True) as progress:
            bar = progress.add_task("compiling", total=None)
            started = time.perf_counter()
            march = March(model, first)
            ready = time.perf_counter()
            for clock in march.in_chunks(until=np.float64(end)):
                progress.update(bar, description=name, total=end, completed=float(clock.time))
            seconds, state = time.perf_counter() - ready, march.finish()
        _draw(setup, state, name).savefig(picture)
    rate = int(state.step) * model.grid.size / seconds
    console().print(str(model.explain()), soft_wrap=True)
    print_rows(
        {
            "steps": f"{int(state.step)}, to time {float(state.time):.6g}",
            "compile": f"{ready - started:.2f} s",
            "speed": f"{rate / 1e6:.3g} million cell updates per second ({seconds:.2g} s)",
            **_accuracy(setup, first, state),
            "picture": str(picture),
        }
    )


def _problem_name(given: str) -> str:
    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower().replace("é", "e")))

    for name in CATALOGUE:
        if letters(name) == letters(given):
            return name
    close = difflib.get_close_matches(given.lower(), CATALOGUE, cutoff=0.5)
    hint = f"did you mean {' or '.join(close)}?" if close else "`fluidshard run` lists them"
    raise ValueError(f"there is no problem {given!r}; {hint}")


def _reconstruction(name: str, limiter: str | None) -> Any:
    method = options.choice("reconstruction", name, str)
    if limiter is None:
        return method
    if not isinstance(method, PLM):
        raise ValueError(f"--limiter is for plm, and would do nothing with {name}")
    return PLM(options.choice("limiter", limiter, str))


def _picture_path(path: Path) -> Path:
    """Refuse now what could not be saved after the run."""
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} must end in a picture's suffix, such as .png or .pdf")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _draw(problem: Problem, state: State, name: str) -> Any:
    magnetic = state.physics.magnetic
    if len(state.grid.axes) > 1:
        return plot(state, ["rho", "B" if magnetic else "p"], title=name)
    figure = plot(state, ["rho", "p", "vx", *["vy", "By", "Bz"] * magnetic], title=name)
    if problem.exact:
        exact = variables(problem.solution(state.time))
        for panel, field in zip(figure.axes, ["rho", "p", "vx", "vy", "By", "Bz"], strict=False):
            x = panel.lines[0].get_xdata()
            values = np.broadcast_to(exact[field], state.grid.cells).ravel()
            panel.plot(x, values, "k--", linewidth=0.8)
        figure.axes[0].legend(["fluidshard", "exact"], frameon=False)
    return figure


def _accuracy(problem: Problem, first: State, last: State) -> dict[str, str]:
    before, after = first.totals(), last.totals()
    scales = dict.fromkeys(before, math.sqrt(2 * before["mass"]) * math.sqrt(before["energy"]))
    scales |= {name: before[name] for name in ("mass", "energy")}
    change = {name: abs(after[name] - before[name]) / scales[name] for name in before}
    momentum = max(value for name, value in change.items() if name.startswith("momentum"))
    text = f"mass {change['mass']:.1e}, momentum {momentum:.1e}, energy {change['energy']:.1e}"
    closed = all(last.domain.layout.periodic)
    rows = {"conservation": f"{text}" + (" (the sides take part)" if not closed else "")}
    if last.physics.magnetic:
        rows["div B"] = f"{last.div_B():.1e} of |B| / dx"
    if problem.exact:
        computed, exact = variables(last.gather()), variables(problem.solution(last.time))
        error = math.hypot(*(abs(computed[name] - exact[name]).mean() for name in exact))
        rows["error"] = f"{error:.2e} (L1, against the exact solution)"
    return rows
