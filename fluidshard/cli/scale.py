"""`fluidshard scale` and `fluidshard fit`: what an allocation proposal needs."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import fluidshard as fs
from fluidshard.cli import subject
from fluidshard.cli.common import FAILED, cell_counts, console, plain_errors
from fluidshard.parallel.single import Single


def _slurm(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="SLURM")


def _projection(help: str) -> Any:
    return Option(help=help, rich_help_panel="Projection")


def scale(
    problem: subject.Name = None,
    devices: Annotated[list[str] | None, Option(help="Counts, as in 1,2,4 or 1-64.")] = None,
    ranks: Annotated[list[str] | None, Option(help="Counts of processes, likewise.")] = None,
    cells: Annotated[list[str] | None, Option(help="As in 64,64,64; again for more grids.")] = None,
    backend: Annotated[
        list[str] | None, Option("--backend", "--backends", help="Of shardmap, mpi and autoshard.")
    ] = None,
    kind: Annotated[str, Option(help="strong, weak or both.")] = "both",
    out: Annotated[Path, Option("--out", "--directory", "-o", help="A folder.")] = Path("scaling"),
    threads: Annotated[int, Option(help="Cores for each device or rank.")] = 1,
    seconds: Annotated[str, Option(help="Of steady steps in each run.")] = "2",
    cold: Annotated[bool, Option("--cold/--warm", help="Compile afresh, or use the cache.")] = True,
    wall_limit: Annotated[str, Option(help="For each run.")] = "30m",
    launcher: Annotated[str | None, Option(help="Starts ranks; -n is added.")] = None,
    riemann: subject.Riemann = None,
    reconstruction: subject.Reconstruction = "plm",
    integrator: subject.Integrator = None,
    dtype: subject.Dtype = "float64",
    kernel: subject.Kernel = "auto",
    slurm: Annotated[bool, _slurm("Write job scripts, and run nothing.", "--slurm")] = False,
    per_node: Annotated[int | None, _slurm("Devices or ranks on a node.")] = None,
    gpus: Annotated[bool, _slurm("Ask for a GPU for each.", "--gpus")] = False,
    sbatch: Annotated[list[str] | None, _slurm("More options, as in '-A abc -p gpu'.")] = None,
    collect: Annotated[Path | None, _slurm("Only report on the study in this folder.")] = None,
    latency: Annotated[str, _projection("Of a message.")] = "5us",
    bandwidth: Annotated[str, _projection("Of a device, as in 25GB/s or 200Gb/s.")] = "10GB/s",
    project_to: Annotated[int, _projection("The most workers; 0 for no projection.")] = 4096,
    project_cells: Annotated[str | None, _projection("Another grid, as in 2048^3.")] = None,
) -> None:
    """Measure strong and weak scaling, check that the answers agree, and project further.

    The exit status is 1 if a run failed or an answer differs.
    """
    with plain_errors():
        far = cell_counts(project_cells)
        network = (
            fs.Network(latency, bandwidth, workers=project_to, cells=far) if project_to else None
        )
        if slurm and per_node is None:
            raise ValueError("--slurm needs --per-node, the GPUs or ranks that a node takes")
        if not slurm and (per_node is not None or gpus or sbatch):
            raise ValueError("--per-node, --gpus and --sbatch are for job scripts; add --slurm")
        if collect and (problem or devices or ranks or cells or backend or slurm):
            raise ValueError("--collect runs nothing; leave out the problem, grids and counts")
        if collect:
            study = fs.Study(collect, network)
        else:
            setups = [subject.problem_of(problem, each) for each in cells or ()]
            setups = setups or [subject.problem_of(problem, None)]
            methods = subject.methods(riemann, reconstruction, integrator, dtype, kernel)
            options = " ".join(sbatch or ())
            study = fs.scale(
                setups[0].model(parallel=Single(), **methods),  # which leaves the GPUs to the runs
                setups[0].initial,
                directory=out,
                devices=devices,
                ranks=ranks,
                cells=[setup.grid.cells for setup in setups],
                backends=backend,
                kind=kind,
                threads=threads,
                seconds=seconds,
                cold=cold,
                wall_limit=wall_limit,
                launcher=launcher,
                slurm=None if per_node is None else fs.Slurm(per_node, gpus=gpus, options=options),
                network=network,
            )
    if not slurm:
        names = ", ".join(path.name for path in study.files)
        console().print(f"{study}\n\nIn {study.directory}: {names}", soft_wrap=True)
    raise Exit(FAILED if study.failed or not study.agree else 0)


def fit(
    problem: subject.Name = None,
    cells: subject.Cells = None,
    memory: Annotated[str, Option("--memory", "--gpu", help="As in 40GB, or H100.")] = "80GB",
    gpus: Annotated[list[str] | None, Option(help="Counts to ask about, as in 4,8.")] = None,
    riemann: subject.Riemann = None,
    reconstruction: subject.Reconstruction = "plm",
    integrator: subject.Integrator = None,
    dtype: subject.Dtype = "float64",
    kernel: subject.Kernel = "auto",
) -> None:
    """Say whether a grid fits on NVIDIA GPUs, and on how many. None need be present.

    The exit status is 1 if it does not fit.
    """
    with plain_errors():
        methods = subject.methods(riemann, reconstruction, integrator, dtype, kernel)
        setup = subject.problem_of(problem, cells)
        model = setup.model(parallel=Single(), **methods)
        answer = fs.fit(model, memory=memory, gpus=gpus)
    console().print(str(answer), soft_wrap=True)
    raise Exit(0 if answer.fits else FAILED)
