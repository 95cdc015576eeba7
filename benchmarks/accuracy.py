"""Which scheme reaches a given error soonest, in seconds on one core, without compiling.

Each scheme runs on a ladder of grids, and the time is interpolated between the two whose errors
lie around the goal. It takes about two minutes, mostly to compile. Run nothing else meanwhile.
"""

import argparse
import os
import sys
import time
from pathlib import Path

import numpy as np

import fluidshard as fs
from fluidshard import problems

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from schemes import SCHEMES, error

SCHEMES = {
    "plm (monotonized_central)": {"reconstruction": fs.PLM(fs.monotonized_central)}
} | SCHEMES
AMPLITUDE = 1e-6
CASES = {  # the problem on n cells, the values of n, the unit of the error, and the goals
    "oblique sound wave, 2D": (
        lambda n: problems.linear_wave((2 * n, n), "sound", AMPLITUDE),
        (8, 16, 32, 64, 128),
        AMPLITUDE,
        (1e-2, 3e-3),
    ),
    "circular Alfvén wave, 2D": (
        lambda n: problems.circular_alfven((2 * n, n)),
        (16, 32, 64, 128),
        0.1,
        (2e-2, 5e-3),
    ),
    "Sod's tube, 1D": (problems.sod, (200, 3200), 1, (2e-3, 6e-4)),
}


def measure(problem, options):
    """The error, and the least seconds of a few runs."""
    model = problem.model(**options)
    first, times = model.state(problem.initial), []
    fs.evolve(model, first, steps=1)
    while len(times) < 5 and sum(times) < 0.3:
        start = time.perf_counter()
        last = fs.evolve(model, first, until=problem.until)
        times.append(time.perf_counter() - start)
    return error(problem, last), min(times)


def seconds_to(goal, runs):
    errors, times = np.array(runs[::-1]).T
    if not errors[0] <= goal <= errors[-1]:
        return f"> {times[0]:.2g}" if goal < errors[0] else f"< {times[-1]:.2g}"
    return f"{np.exp(np.interp(np.log(goal), np.log(errors), np.log(times))):.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schemes", nargs="+", choices=SCHEMES, default=list(SCHEMES)[:4])
    schemes = parser.parse_args().schemes
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    print("| problem | error | " + " | ".join(schemes) + " |\n" + "|---" * (len(schemes) + 2) + "|")
    for name, (make, ladder, unit, goals) in CASES.items():
        runs = {scheme: [] for scheme in schemes}
        for scheme, found in runs.items():
            for n in ladder:
                missed, seconds = measure(make(n), SCHEMES[scheme])
                found.append((missed / unit, seconds))
                if found[-1][0] <= min(goals):
                    break
        for goal in goals:
            times = " | ".join(seconds_to(goal, found) for found in runs.values())
            print(f"| {name} | {goal:g} | {times} |", flush=True)


if __name__ == "__main__":
    main()
