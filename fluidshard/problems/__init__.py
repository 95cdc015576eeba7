"""Standard problems. Each is a function of `cells` that returns a `Problem`."""

from collections.abc import Callable

from fluidshard.problems.exact import exact_riemann
from fluidshard.problems.extremes import (
    current_sheet,
    double_mach,
    einfeldt,
    interacting_blasts,
    jet,
    leblanc,
    low_beta_blast,
    noh,
    quirk,
)
from fluidshard.problems.flows import (
    field_loop,
    implosion,
    kelvin_helmholtz,
    mhd_blast,
    orszag_tang,
    rotor,
    sedov,
)
from fluidshard.problems.problem import Cells, Problem
from fluidshard.problems.tubes import brio_wu, ryu_jones_2a, shu_osher, sod, tube
from fluidshard.problems.waves import FAMILIES, circular_alfven, linear_wave

__all__ = [
    "CATALOGUE",
    "Problem",
    "brio_wu",
    "circular_alfven",
    "current_sheet",
    "double_mach",
    "einfeldt",
    "exact_riemann",
    "field_loop",
    "implosion",
    "interacting_blasts",
    "jet",
    "kelvin_helmholtz",
    "leblanc",
    "linear_wave",
    "low_beta_blast",
    "mhd_blast",
    "noh",
    "orszag_tang",
    "quirk",
    "rotor",
    "ryu_jones_2a",
    "sedov",
    "shu_osher",
    "sod",
    "tube",
]


def _wave(family: str) -> Callable[[Cells], Problem]:
    def problem(cells: Cells = None) -> Problem:
        return linear_wave(cells, family)

    problem.__doc__ = f"A linear {family} wave, oblique if cells lists several axes."
    return problem


# Every problem, by its name on the command line.
CATALOGUE: dict[str, Callable[[Cells], Problem]] = {
    problem.__name__.replace("_", "-"): problem
    for problem in (
        *(sod, shu_osher, brio_wu, ryu_jones_2a),
        *(orszag_tang, field_loop, rotor, sedov, mhd_blast, kelvin_helmholtz, implosion),
        *(einfeldt, leblanc, interacting_blasts, noh, double_mach, quirk),
        *(low_beta_blast, current_sheet, jet),
        circular_alfven,
    )
} | {f"{family}-wave": _wave(family) for family in FAMILIES}
