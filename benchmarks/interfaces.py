"""The rate of MHD through `evolve`, `run` and the command line, on each backend and on two cores.

Each is a fresh process that runs one wave for a few seconds. The times of `evolve` and `run` are
those of a second call, whole. The command's is its own figure, and then the seconds that it took
beside that, from a warm cache. It takes about ten minutes. Run nothing else meanwhile.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time

SIZES = ["100", "7001", "90,70", "900,700", "30,26,22", "300,300,300"]
BACKENDS = {  # the launcher, the devices of a process, and whether it can take large grids
    "shardmap": ([], 1, True),
    "shardmap x2": ([], 2, True),
    "mpi": ([shutil.which("mpiexec"), "-n", "2"], 1, True),
    "autoshard": ([], 2, False),
}


def in_python(backend, cells, seconds, folder):
    import jax

    import fluidshard as fs

    problem = fs.problems.circular_alfven(cells)
    model = problem.model(parallel=fs.parallel.named(backend))
    state = model.state(problem.initial)

    def timed(function, *arguments, **options):
        start = time.perf_counter()
        result = jax.block_until_ready(function(model, *arguments, **options))
        return result, max(model.parallel.share(time.perf_counter() - start))

    end, taken = timed(fs.evolve, state, steps=0)[0], 0
    while taken < seconds / 2:
        steps = max(4, round(int(end.step) * min(8, seconds / (taken or 1e-9))))
        end, taken = timed(fs.evolve, state, steps=steps)
    until, updates = float(end.time), steps * model.grid.size / 1e6
    del end
    _, running = timed(fs.run, state, until=until, directory=f"{folder}/run")
    if model.parallel.process == 0:
        print(json.dumps([until, updates / taken, updates / running]))


def row(size, name, seconds):
    (launcher, devices, _), backend = BACKENDS[name], name.split()[0]
    with tempfile.TemporaryDirectory() as folder:

        def output(*command):
            settings = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
            options = {"env": settings, "cwd": folder, "text": True, "stderr": subprocess.DEVNULL}
            return subprocess.check_output([*launcher, sys.executable, *command], **options)

        case = json.dumps([backend, json.loads(f"[{size}]"), seconds, folder])
        until, evolve, run = json.loads(output(os.path.abspath(__file__), "--call", case))
        start = time.perf_counter()
        choices = "--cells", size, "--until", repr(until), "--backend", backend
        told = output("-m", "fluidshard", "run", "circular-alfven", *choices)
        rate, stepping = map(float, re.search(r"(\S+) million.*\((\S+) s\)", told).groups())
        beside = time.perf_counter() - start - stepping
    rates = " | ".join(f"{value:.3g}" for value in (evolve, run, rate))
    print(f"| {size.replace(',', ' x ')} | {name} | {rates} | {beside:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=SIZES, metavar="NX,NY,NZ")
    parser.add_argument("--backends", nargs="+", default=list(BACKENDS), choices=BACKENDS)
    parser.add_argument("--seconds", type=float, default=1.5, help="of stepping, at least about")
    given = parser.parse_args()
    print("| cells | backend | evolve | run | command | s beside |\n" + "|---" * 6 + "|")
    for size in given.sizes:
        for name in given.backends:
            if BACKENDS[name][2] or math.prod(json.loads(f"[{size}]")) < 10**7:
                row(size, name, given.seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        in_python(*json.loads(sys.argv[2]))
    else:
        main()
