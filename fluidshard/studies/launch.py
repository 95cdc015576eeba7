"""Starting the runs of a study, here or through SLURM. Each is a job of its own."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fluidshard
from fluidshard.grid import whole_number
from fluidshard.io.format import write_text
from fluidshard.studies.plan import Plan, Point

_GRACE = 10  # seconds for a launcher to end its ranks


def arguments(given: str | Sequence[str] | None, name: str) -> list[str]:
    """Text is split as a shell would split it, but nothing in it is ever expanded."""
    try:
        found = shlex.split(given) if isinstance(given, str) else [*map(str, given or ())]
    except ValueError as error:
        raise ValueError(f"{name}={given!r} cannot be split into words: {error}") from None
    if not all(word.isprintable() for word in found):
        raise ValueError(f"{name}={given!r} holds a line break or the like; take it out")
    return found


class Here:
    """Runs points on this machine or allocation, one after another."""

    def __init__(self, launcher: Any, needed: bool) -> None:
        program, *options = arguments(launcher, "launcher") or ["mpiexec"]
        beside = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if not (found := shutil.which(program, path=beside)) and needed:
            raise ValueError(
                f"there is no {program} to start ranks with; load your MPI module, "
                "`pip install mpich`, or name another launcher"
            )
        self.launcher = [found or program, *options]

    def run(self, plan: Plan, point: Point, limit: float) -> None:
        """What goes wrong is noted beside the log, and the study goes on."""
        launched = point.processes > 1 or point.backend == "mpi"
        command = [*self.launcher, "-n", str(point.processes)] if launched else []
        with (
            plan.file(point, "log").open("w") as log,
            subprocess.Popen(
                [*command, *_worker(str(plan.directory), point), repr(time.time())],
                env=os.environ | {"PYTHONPATH": _search_path()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as job,
        ):
            try:
                status = job.wait(limit)
                fault = status and (f"status {status}" if status > 0 else f"signal {-status}")
            except subprocess.TimeoutExpired:
                fault = f"the wall limit of {limit:g} s"
            finally:
                job.terminate()
                try:
                    job.wait(_GRACE)
                except subprocess.TimeoutExpired:
                    job.kill()
        shutil.rmtree(plan.file(point, "cache"), ignore_errors=True)
        if fault or not plan.file(point, "json").exists():
            write_text(plan.file(point, "failed"), f"ended by {fault or 'its own call of exit'}")


class Slurm:
    """Write a job script for each run of a study, rather than run it.

    Args:
        per_node: Workers on a node: its GPUs, or its cores over `threads`.
        gpus: Whether to ask for a GPU for each worker.
        options: More for `sbatch`, as in `"--account=abc -p gpu"`. They override the usual ones.
    """

    def __init__(
        self, per_node: int, *, gpus: bool = False, options: str | Sequence[str] | None = None
    ) -> None:
        self.per_node, self.gpus = whole_number(per_node, "per_node", 1), gpus
        self.options: list[list[str]] = []
        for word in arguments(options, "the options for sbatch"):
            if word.startswith("-"):
                self.options.append([])
            elif not self.options:
                raise ValueError(f"{word!r} is no option of sbatch; write it as in --account=abc")
            self.options[-1].append(word)

    def write(self, plan: Plan, launcher: Sequence[str], limit: float) -> None:
        for point in plan.points:
            write_text(plan.file(point, "slurm"), self._script(plan, point, launcher, limit))
        lines = ["#!/bin/sh", 'cd "$(dirname "$0")" || exit']
        lines += [f'sbatch "$@" {plan.file(point, "slurm").name}' for point in plan.points]
        write_text(submitter(plan), "\n".join([*lines, ""]))
        submitter(plan).chmod(0o755)

    def _script(self, plan: Plan, point: Point, launcher: Sequence[str], limit: float) -> str:
        nodes = math.ceil(point.workers / self.per_node)
        cores = plan.threads * point.workers // point.processes
        wishes = {
            "job-name": f"scale-{point.name}",
            "output": plan.file(point, "log").name,
            "nodes": nodes,
            "ntasks": point.processes,
            "ntasks-per-node": math.ceil(point.processes / nodes),
            "cpus-per-task": cores,
            "time": math.ceil(limit / 60),
        } | ({"gpus-per-node": math.ceil(point.workers / nodes)} if self.gpus else {})
        options = [[f"--{name}={value}"] for name, value in wishes.items()] + self.options
        usual = ["srun", "--kill-on-bad-exit", f"--cpus-per-task={cores}"]
        command = [*(launcher or usual), "-n", str(point.processes)]
        failed = shlex.quote(str(plan.file(point, "failed")))
        lines = [
            "#!/bin/bash",
            *(f"#SBATCH {shlex.join(option)}" for option in options),
            "",
            f"export PYTHONPATH={shlex.quote(_search_path())}",
            f"rm -f {failed} {shlex.quote(str(plan.file(point, 'json')))}",
            f'{shlex.join(command + _worker(str(plan.directory), point))} "$(date +%s.%N)" ||',
            f'  {{ echo "ended by status $?" > {failed}; exit 1; }}',
        ]
        return "\n".join([*lines, ""])


def submitter(plan: Plan) -> Path:
    return plan.recipe.with_name("submit.sh")


def _worker(directory: str, point: Point) -> list[str]:
    return [sys.executable, "-P", "-m", "fluidshard.studies.worker", directory, point.name]


def _search_path() -> str:
    """The runs must find this very fluidshard, even if it is a clone that is not installed."""
    home, given = Path(fluidshard.__file__).parents[1], os.environ.get("PYTHONPATH", "")
    paths = [str(home)] * (home.name not in ("site-packages", "dist-packages"))
    paths += [os.path.abspath(path) for path in given.split(os.pathsep) if path]
    return os.pathsep.join(dict.fromkeys(paths))
