"""The options by which the commands choose a problem and its methods."""

import difflib
from typing import Annotated, Any

from typer import Argument, Option

from fluidshard import options
from fluidshard.cli.common import cell_counts
from fluidshard.physics.integrators import rk3, vl2
from fluidshard.physics.reconstruction import PLM, ppm, weno_z
from fluidshard.problems import CATALOGUE, Problem

_USUAL, _USUAL_CELLS = "circular-alfven", 64


def one_of(what: str, more: str = "") -> Any:
    return Option(help=f"One of {', '.join(options.NAMED[what])}.{more}")


Name = Annotated[
    str | None,
    Argument(metavar="PROBLEM", help="As for `run`. By default an oblique MHD wave, in 3D."),
]
Cells = Annotated[str | None, Option(help="Per axis, as in 128,64,64 or 128^3.")]
Riemann = Annotated[str | None, one_of("riemann")]
Reconstruction = Annotated[str, one_of("reconstruction")]
Integrator = Annotated[
    str | None, one_of("integrator", " By default rk3 for ppm and weno_z, and otherwise vl2.")
]
Kernel = Annotated[str, one_of("kernel")]
Dtype = Annotated[str, Option("--dtype", "--precision", help="float64 or float32.")]


def problem_of(name: str | None, cells: str | None) -> Problem:
    """With no problem named, one number of cells makes a cube."""
    counts = cell_counts(cells)
    if name is None and not isinstance(counts, tuple):
        counts = (_USUAL_CELLS if counts is None else counts,) * 3
    return CATALOGUE[problem_name(name or _USUAL)](counts)


def problem_name(given: str) -> str:
    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower().replace("é", "e")))

    for name in CATALOGUE:
        if letters(name) == letters(given):
            return name
    close = difflib.get_close_matches(given.lower(), CATALOGUE, cutoff=0.5)
    hint = f"did you mean {' or '.join(close)}?" if close else "`fluidshard run` lists them"
    raise ValueError(f"there is no problem {given!r}; {hint}")


def methods(
    riemann: str | None,
    reconstruction: str,
    integrator: str | None,
    dtype: str,
    kernel: str,
    limiter: str | None = None,
) -> dict[str, Any]:
    """The options of a model."""
    method = options.choice("reconstruction", reconstruction, str)
    if limiter is not None:
        if not isinstance(method, PLM):
            raise ValueError(f"--limiter is for plm, and would do nothing with {reconstruction}")
        method = PLM(options.choice("limiter", limiter, str))
    suited = rk3 if method in (ppm, weno_z) else vl2
    return {
        "riemann": riemann,
        "reconstruction": method,
        "integrator": suited if integrator is None else integrator,
        "dtype": dtype,
        "kernel": kernel,
    }
