"""`fluidshard profile`: where the time of a step goes."""

from pathlib import Path
from typing import Annotated

import jax
from jax._src.xla_bridge import backends_are_initialized
from typer import Option

import fluidshard as fs
from fluidshard import parallel
from fluidshard.cli import subject
from fluidshard.cli.common import console, plain_errors
from fluidshard.grid import whole_number
from fluidshard.parallel import Backend, launcher


def profile(
    problem: subject.Name = None,
    cells: subject.Cells = None,
    devices: Annotated[int | None, Option(help="How many; a CPU is cut into so many.")] = None,
    backend: Annotated[str | None, Option(help="mpi, shardmap or autoshard.")] = None,
    steps: Annotated[int | None, Option(help="To trace; by default a second's worth.")] = None,
    snapshots: Annotated[int, Option(help="To write among them, to time the output.")] = 1,
    out: Annotated[Path, Option("--out", "--directory", "-o", help="A folder.")] = Path("profile"),
    riemann: subject.Riemann = None,
    reconstruction: subject.Reconstruction = "plm",
    integrator: subject.Integrator = None,
    dtype: subject.Dtype = "float64",
    kernel: subject.Kernel = "auto",
) -> None:
    """Trace warmed-up steps for Perfetto, and sum them up by phase and by device or rank.

    For ranks, start it with mpiexec or srun.
    """
    with plain_errors():
        methods = subject.methods(riemann, reconstruction, integrator, dtype, kernel)
        setup = subject.problem_of(problem, cells)
        chosen = parallel.named(backend) if devices is None else _on_devices(backend, devices)
        model = setup.model(parallel=chosen, **methods)
        result = fs.profile(model, setup.initial, directory=out, steps=steps, snapshots=snapshots)
    console().print(f"{model.explain()}\n\n{result}", soft_wrap=True)


def _on_devices(name: str | None, count: int) -> Backend:
    key = parallel.key_of(name or "shardmap")
    if key == "mpi" or launcher.detect().size > 1:
        raise ValueError(
            f"--devices {count} is for one process, and ranks come from the launcher; leave it "
            f"out, as in `mpiexec -n {count} fluidshard profile`"
        )
    count = whole_number(count, "--devices", 1)
    if not backends_are_initialized():
        jax.config.update("jax_num_cpu_devices", count)
    backend: Backend = parallel.BACKENDS[key](count)
    return backend
