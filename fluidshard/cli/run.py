"""`fluidshard run`: a standard problem, a picture of it and a summary."""

import functools
import math
import re
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Exit, Option

from fluidshard import parallel
from fluidshard.cli import subject
from fluidshard.cli.common import cell_counts, console, picture_path, plain_errors, print_rows
from fluidshard.domain import Setup
from fluidshard.driver import run as driver
from fluidshard.driver.schedules import Every
from fluidshard.fields import Box, for_users
from fluidshard.grid import Points
from fluidshard.health import in_words
from fluidshard.io import settings
from fluidshard.io.directory import MANIFEST, History, Run
from fluidshard.io.plot import plot
from fluidshard.io.quantities import variables
from fluidshard.model import Model
from fluidshard.physics.equations import number
from fluidshard.physics.reconstruction import Characteristic
from fluidshard.problems import CATALOGUE, Problem
from fluidshard.state import State


def run(
    problem: Annotated[str | None, Argument(help="Leave it out for a list.")] = None,
    cells: Annotated[str | None, Option(help="Along x, or per axis: 128,64.")] = None,
    until: Annotated[float | None, Option(help="The end time.")] = None,
    riemann: subject.Riemann = None,
    reconstruction: subject.Reconstruction = "plm",
    limiter: Annotated[str | None, subject.one_of("limiter")] = None,
    characteristic: Annotated[
        bool, Option("--characteristic", help="Reconstruct the amplitudes of waves.")
    ] = False,
    integrator: subject.Integrator = None,
    cfl: Annotated[float, Option(help="The Courant number.")] = 0.3,
    dtype: subject.Dtype = "float64",
    kernel: subject.Kernel = "auto",
    backend: Annotated[str | None, Option(help="mpi, shardmap or autoshard.")] = None,
    directory: Annotated[Path | None, Option(help="For checkpoints and other output.")] = None,
    snapshots: Annotated[float | None, Option(help="The time between snapshots.")] = None,
    wall_limit: Annotated[str | None, Option(help="As in 30m or 11:45:00.")] = None,
    start_over: Annotated[bool, Option("--start-over", help="Do not resume.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", help="The picture's file.")] = None,
) -> None:
    """Run a standard problem, then draw it and sum it up. The same command again resumes it.

    The exit status is 0 if it finished, 75 if it was interrupted, and 76 if you stopped it.
    """
    if problem is None:
        print_rows({name: str(make.__doc__).splitlines()[0] for name, make in CATALOGUE.items()})
        return
    with plain_errors():
        name = subject.problem_name(problem)
        setup = CATALOGUE[name](cell_counts(cells))
        end = setup.until if until is None else float(number(until, "--until"))
        picture = picture_path(output or Path(f"{name}.png"))
        methods = subject.methods(riemann, reconstruction, integrator, dtype, kernel, limiter)
        if characteristic:
            methods["reconstruction"] = Characteristic(methods["reconstruction"])
        model = setup.model(**methods, cfl=cfl, parallel=parallel.named(backend))
        if directory is None:
            suited = subject.methods(None, reconstruction, None, dtype, kernel)["integrator"]
            usual = CATALOGUE[name](None).model(integrator=suited, parallel=model.parallel)
            choose = functools.partial(_directory, name, model, usual, end, start_over)
            directory = Setup.of(model).domain.on_first(choose)
        result = driver.run(
            model,
            setup.initial,
            until=end,
            directory=directory,
            snapshots=None if snapshots is None else Every(time=snapshots),
            wall_limit=wall_limit,
            start_over=start_over,
        )
        state, seconds = result.state, result.stepping_seconds
        rows = {"steps": f"{int(state.step)}, to time {float(state.time):.6g}"}
        rows["compile"] = f"{result.compile_seconds:.2f} s"
        rows["speed"] = "no steps were left to take; --start-over runs it afresh"
        if result.steps:
            rate = result.steps * model.grid.size / seconds / 1e6
            rows["speed"] = f"{rate:.3g} million cell updates per second ({seconds:.2g} s)"
        rows["repairs"] = in_words(state.repairs) or "none were needed"
        if result.finished:
            _draw(setup, state, name).savefig(picture)
            rows |= _accuracy(setup, Run(result.directory).history, state) | {
                "picture": str(picture)
            }
        else:
            rows["stopped"] = f"by {result.reason}; the same command goes on from here"
    console().print(str(model.explain()), soft_wrap=True)
    print_rows(rows | {"output": str(directory)})
    raise Exit(result.exit_status)


def _directory(name: str, model: Model, usual: Model, until: float, start_over: bool) -> Path:
    """Named after what was changed, so that the same command resumes and another does not clash."""

    def choices(model: Model) -> dict[str, str]:
        found = settings.methods(Setup.of(model), model.cfl) | {"dtype": model.dtype}
        return {**found, "cells": "x".join(map(str, model.grid.cells)), "cfl": f"cfl{model.cfl}"}

    words = [text for key, text in choices(model).items() if text != choices(usual)[key]]
    path = Path(re.sub(r"[^\w.]+", "-", " ".join([name, *words])).strip("-"))
    if not start_over and (path / MANIFEST).exists() and Run(path).settings["until"] > until:
        return path.with_name(f"{path.name}-until{until:g}")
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


def _conservation(history: History, last: State) -> str:
    """The relative change of each total; that of momentum against all energy being kinetic."""
    totals, done = last.totals(), last.repairs
    totals["mass"] -= done.floor_mass
    totals["energy"] -= done.floor_energy + done.entropy_energy
    change = {name: abs(total - history[name][0]) for name, total in totals.items()}
    mass, energy = history.mass[0], history.energy[0]
    momentum = max(change[f"momentum_{axis}"] for axis in "xyz") / math.sqrt(2 * mass * energy)
    text = f"mass {change['mass'] / mass:.1e}, momentum {momentum:.1e}, "
    text += f"energy {change['energy'] / energy:.1e}"
    text += ", besides what the repairs added" * bool(done.floored_cells + done.entropy_cells)
    return text if all(last.domain.layout.periodic) else f"{text} (the sides take part)"


def _accuracy(problem: Problem, history: History, last: State) -> dict[str, str]:
    rows = {"conservation": _conservation(history, last)} if history else {}
    if last.physics.magnetic:
        rows["div B"] = f"{last.div_B():.1e} of |B| / dx"
    if solution := problem.exact:
        host, grid = last.host(), last.grid

        def errors(box: Box) -> list[float]:
            computed = variables(for_users(host.gas(box), grid))
            exact = variables(solution(Points.centres(grid, box, host.time)))
            return [abs(computed[name] - exact[name]).sum() for name in exact]

        error = math.hypot(*host.integrals(errors)) / (grid.size * math.prod(grid.spacing))
        rows["error"] = f"{error:.2e} (L1, against the exact solution)"
    return rows
