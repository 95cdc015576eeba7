"""The options by which `scale`, `fit` and `profile` choose what to measure."""

from typing import Annotated

from typer import Argument, Option

from fluidshard.cli.common import cell_counts
from fluidshard.cli.run import _one_of, _problem_name
from fluidshard.problems import CATALOGUE, Problem

_USUAL, _USUAL_CELLS = "circular-alfven", 64

Name = Annotated[
    str | None,
    Argument(metavar="PROBLEM", help="As for `run`. By default an oblique MHD wave, in 3D."),
]
Cells = Annotated[str | None, Option(help="Per axis, as in 128,64,64 or 128^3.")]
Riemann = Annotated[str | None, _one_of("riemann")]
Reconstruction = Annotated[str, _one_of("reconstruction")]
Integrator = Annotated[str, _one_of("integrator")]
Kernel = Annotated[str, _one_of("kernel")]
Dtype = Annotated[str, Option("--dtype", "--precision", help="float64 or float32.")]


def problem_of(name: str | None, cells: str | None) -> Problem:
    """With no problem named, one number of cells makes a cube."""
    counts = cell_counts(cells)
    if name is None and not isinstance(counts, tuple):
        counts = (_USUAL_CELLS if counts is None else counts,) * 3
    return CATALOGUE[_problem_name(name or _USUAL)](counts)
