"""Errors relative to those of Athena++ on the same problems."""

import dataclasses
from pathlib import Path

import numpy as np
from schemes import SCHEMES, solve

from fluidshard import problems

CASES = {  # the problem and the end time
    "shu_osher": (problems.shu_osher(400), 1.8),
    "brio_wu": (problems.brio_wu(400), 0.1),
    "ryu_jones_2a": (problems.ryu_jones_2a(400), 0.2),
    "implosion": (problems.implosion(64), 0.1),
    "orszag_tang": (problems.orszag_tang(64), 0.5),
    "rotor": (problems.rotor(64), 0.15),
    "magnetised_blast": (problems.mhd_blast((24, 24, 24)), 0.1),
}


def reference(name):
    return np.load(Path(__file__).parent / "data" / "athena" / f"{name}.npz")


def answer(name, **options):
    problem, until = CASES[name]
    return solve(dataclasses.replace(problem, until=until), **options)[1].gather()


def ratio(name, gas, against):
    """The geometric mean, over rho, v, p and B, of the error of `gas` over that of Athena++."""
    groups = [g for g in (gas.rho[None], gas.v, gas.p[None], gas.B) if g is not None]
    converged = np.split(reference(name)["converged"], [1, 4, 5])
    errors = [abs(g - c).sum() / abs(c).sum() for g, c in zip(groups, converged, strict=False)]
    return float(np.exp(np.log(errors / reference(name)[f"error_{against}"]).mean()))


def error_ratio(name, scheme="plm"):
    """Against the same scheme in Athena++, which is "plm" or "ppm"."""
    return ratio(name, answer(name, **SCHEMES[scheme]), scheme)


if __name__ == "__main__":
    for case in CASES:
        print(f"{case:<18}{error_ratio(case):.3f}  {error_ratio(case, 'ppm'):.3f}")
