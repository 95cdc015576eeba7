"""`fs.scale`: a model's strong and weak scaling."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fluidshard.driver import schedules
from fluidshard.explain import name_of
from fluidshard.gas import Gas
from fluidshard.grid import whole_number
from fluidshard.hooks import named
from fluidshard.io.reader import Checkpoint
from fluidshard.model import Model
from fluidshard.parallel import launcher as launchers
from fluidshard.studies import launch, results, text
from fluidshard.studies.plan import Plan, all_series
from fluidshard.studies.projection import Network
from fluidshard.studies.recipe import Recipe
from fluidshard.studies.study import USUAL, Study


def scale(
    model: Model,
    initial: Any,
    *,
    directory: str | os.PathLike[str],
    devices: Any = None,
    ranks: Any = None,
    cells: Any = None,
    backends: Any = None,
    kind: Any = "both",
    threads: int = 1,
    seconds: Any = 2,
    cold: bool = True,
    wall_limit: Any = "30m",
    launcher: str | Sequence[str] | None = None,
    slurm: launch.Slurm | None = None,
    network: Network | None = USUAL,
    quiet: bool = False,
) -> Study:
    """Time a model on several numbers of devices or ranks, each in a fresh job.

    Call it from one process. A run that fails is reported, and the others go on.

    Args:
        model: What to solve. Its backend does not matter.
        initial: What `model.state` takes. Other grids than the model's need a function.
        directory: For the reports. An earlier study there moves to a folder `previous-N`.
        devices: Counts of devices in one process, as in `[1, 2, 4]`.
        ranks: Counts of processes, with a device each.
        cells: A grid in the model's box, or a list of grids. By default the model's.
        backends: Any of shardmap, mpi and autoshard; by default the first for devices, and the
            second for ranks.
        kind: "strong" keeps the grid, "weak" refines it in step with the count; or "both".
        threads: Cores for each device or rank of a CPU.
        seconds: How long each run times its steady steps.
        cold: Compile each run afresh, rather than use the cache.
        wall_limit: For each run.
        launcher: The command that starts ranks, without its `-n`; by default mpiexec or srun.
        slurm: Only write job scripts. `fs.Study(directory)` collects them later.
        network: What the projection assumes; None for no projection.
        quiet: Show no progress.
    """
    recipe, limit = Recipe.of(model, initial), schedules.seconds(wall_limit, "wall_limit")
    for value, wanted in ((slurm, launch.Slurm), (network, Network)):
        if value is not None and not isinstance(value, wanted):
            raise TypeError(
                f"{wanted.__name__.lower()} takes an fs.{wanted.__name__}, not {value!r}"
            )
    if launchers.detect().size > 1:
        raise ValueError("a study starts its own ranks; run it without mpiexec or srun")
    if network:
        recipe.grid(network.cells)
    nested = isinstance(cells, list | tuple) and any(map(np.ndim, cells))
    nested |= isinstance(cells, list) and len(cells) not in (0, model.grid.ndim)
    grids = list(dict.fromkeys(map(recipe.grid, cells if nested else [cells])))
    plan = Plan(
        Path(directory).expanduser().absolute(),
        tuple(all_series(grids, devices, ranks, backends, kind, slurm.per_node if slurm else None)),
        _title(model),
        whole_number(threads, "threads", 1),
        schedules.seconds(seconds, "seconds"),
        cold,
        tuple(map(os.path.abspath, sys.path)),
    )
    _check_initial(initial, model, plan)
    starter = launch.arguments(launcher, "launcher")
    needed = any(point.processes > 1 or point.backend == "mpi" for point in plan.points)
    here = launch.Here(starter, needed and not slurm)

    def say(line: str) -> None:
        if not quiet:
            print(line, file=sys.stderr, flush=True)

    if aside := plan.save(recipe.pickled()):
        say(f"moved the earlier study to {aside}")
    if slurm:
        slurm.write(plan, starter, limit)
        say(f"submit the jobs with: {shlex.quote(str(launch.submitter(plan)))}")
        say(f"collect them with: fluidshard scale --collect {shlex.quote(str(plan.directory))}")
    for number, point in enumerate([] if slurm else plan.points, 1):
        here.run(plan, point, limit)
        run = results.outcome(plan, point)
        news = (
            run.get("reason") or f"{text.figure(run['rate'] / 1e6)} million cell updates a second"
        )
        say(f"[{number}/{len(plan.points)}] {point.name}: {news}")
    return Study(plan.directory, network)


def _check_initial(initial: Any, model: Model, plan: Plan) -> None:
    if not (callable(initial) or isinstance(initial, Gas | Checkpoint)):
        raise TypeError(
            "initial must be a function f(at) -> Gas, a Gas or a checkpoint, from which each run "
            f"makes its own state; got {type(initial).__name__}"
        )
    arrays = isinstance(initial, Gas) and any(np.ndim(q) for q in (initial.rho, initial.p))
    if arrays and any(point.cells != model.grid.cells for point in plan.points):
        raise ValueError(
            "a Gas of arrays fits only the model's own grid; give a function f(at) -> Gas, or "
            'use kind="strong" with no cells='
        )


def _title(model: Model) -> str:
    methods = map(name_of, (model.riemann, model.reconstruction, model.integrator))
    equations = f"{len(model.grid.axes)}D {type(model.physics).__name__}"
    return ", ".join([equations, *methods, *named(model.sources), model.dtype])
