"""What the benchmarks share. Each measurement is a fresh process, pinned to its cores."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time


def smooth_flow(magnetic):
    from numpy import cos, pi, sin

    import fluidshard as fs

    def initial(at):
        x, y, z = 2 * pi * at.x, 2 * pi * at.y, 2 * pi * at.z
        A = (0.05 * sin(y) * sin(z), 0.05 * sin(x) * sin(z), 0.05 * sin(x) * sin(y))
        B = (0.5, 0.3 * cos(x), 0.3 * sin(x)) if not at.y.any() else None
        return fs.Gas(
            rho=1 + 0.2 * sin(x + y + z),
            p=1,
            v=(0.3 * sin(y + z), 0.3 * cos(x + z), 0.3 * sin(x - y)),
            **({"A": A, "B": B} if magnetic else {}),
        )

    return initial


def build(physics, cells, parallel=None, **options):
    import fluidshard as fs

    equations = fs.MHD() if physics == "mhd" else fs.Euler()
    backend = getattr(fs, parallel)() if isinstance(parallel, str) else parallel
    model = fs.Model(fs.Grid(cells), equations, parallel=backend, **options)
    return model, model.state(smooth_flow(physics == "mhd"))


def time_evolve(physics, cells, seconds=1.5, **options):
    """Seconds to the first step, and the best of three rates of `evolve`, in millions."""
    import jax

    import fluidshard as fs

    def timed(steps):
        start = time.perf_counter()
        jax.block_until_ready(fs.evolve(model, state, steps=steps))
        return max(model.parallel.share(time.perf_counter() - start))

    start = time.perf_counter()
    model, state = build(physics, cells, **options)
    timed(1)
    ready, steps = time.perf_counter() - start, 2
    while (taken := timed(steps)) < seconds / 3:
        steps *= 4
    steps = max(4, round(steps * seconds / taken))
    rate = steps * model.grid.size / min(timed(steps) for _ in range(3)) / 1e6
    return {"ready": ready, "rate": rate}


def pinned(command, cores, **environment):
    """The last line that a command prints, when run on that many cores with a cold cache."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryDirectory() as cold:
        result = subprocess.run(
            command,
            preexec_fn=lambda: os.sched_setaffinity(0, chosen),
            env=os.environ | {"FLUIDSHARD_CACHE": cold} | environment,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    return result.stdout.splitlines()[-1]


def measure(physics, cells, cores=1, launcher=(), environment=None, **options):
    case = json.dumps({"physics": physics, "cells": cells, **options})
    command = [*launcher, sys.executable, __file__, case]
    return json.loads(pinned(command, cores, **environment or {}))


def reference_rate(command, physics):
    return float(pinned(shlex.split(command.replace("{physics}", physics)), 1))


class Report:
    """Prints figures as they come, and remembers which missed their targets."""

    def __init__(self):
        self.missed = []

    def row(self, label, value, unit, least=None, most=None):
        low, high = least is not None and value < least, most is not None and value > most
        missed = bool(low or high)
        target = f"at least {least}" if least else "" if most is None else f"at most {most}"
        print(f"{label:<54}{value:8.2f} {unit:<22}{target}{'  MISSED' * missed}", flush=True)
        self.missed += [label] * missed

    def finish(self):
        sys.exit(f"missed: {'; '.join(self.missed)}" if self.missed else 0)


if __name__ == "__main__":
    sys.stdout.write(json.dumps(time_evolve(**json.loads(sys.argv[1]))) + "\n")
