"""What `fs.run` costs over `evolve`: in speed, in writing, and in memory.

It writes under the current directory, takes about six minutes, and fails if a target is missed.
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

from common import Report, build, pinned, smooth_flow


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def rates(folder, physics, cells, seconds=12):
    """Whole calls with default output, from the same state to the same time, taking turns."""
    import jax

    import fluidshard as fs

    model, state = build(physics, cells)

    def evolving(**goal):
        return timed(lambda: jax.block_until_ready(fs.evolve(model, state, **goal)))

    evolving(steps=(steps := 2))
    while (taken := evolving(steps=steps)) < 1:
        steps *= 3
    until = float(fs.evolve(model, state, steps=int(steps * seconds / taken)).time)
    bare, batch = [], []
    for turn in range(3):
        options = {"until": until, "directory": folder / str(turn), "quiet": True}
        bare.append(evolving(until=until))
        batch.append(timed(lambda options=options: fs.run(model, state, **options)))
    return min(bare) / min(batch)


def writing(folder, physics, cells):
    """The rate of a checkpoint over that of a raw write and sync of as many bytes."""
    import numpy as np

    from fluidshard.io.format import write_checkpoint
    from fluidshard.march import March
    from fluidshard.start import start_of

    march, records = March(*start_of(*build(physics, cells))), {"settings": {"dtype": "float64"}}

    def raw(path):
        with path.open("wb", buffering=0) as file:
            file.write(data)
            os.fsync(file.fileno())

    ours, theirs, data = [], [], None
    for turn in range(9):
        path = folder / str(turn)
        ours.append(timed(lambda path=path: write_checkpoint(march.host(), path, records)))
        data = np.fromfile(path, np.uint8)
        path.unlink()  # so that both write into recycled pages of the system's cache
        theirs.append(timed(lambda path=path: raw(path)))
        path.unlink()
    return float(np.median(theirs) / np.median(ours))


def memory(folder, physics, cells):
    """The process's peak over a start, a resume, snapshots and checkpoints, in bytes per cell."""
    import fluidshard as fs

    model = fs.Model(fs.Grid(cells), fs.MHD())
    for until in (0.002, 0.004):
        output = {"snapshots": fs.Every(time=0.002), "checkpoints": fs.Every(steps=2)}
        fs.run(model, smooth_flow(True), until=until, directory=folder, quiet=True, **output)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / model.grid.size


def main():
    report = Report()

    def measured(function, *case):
        return float(pinned([sys.executable, __file__, function.__name__, json.dumps(case)], 2))

    peak = measured(memory, "mhd", [200] * 3)
    report.row("peak memory, mhd 200^3", peak, "bytes per cell", most=280)
    for case in (("mhd", [128] * 3), ("euler", [700, 900])):
        report.row(
            f"checkpoint over raw write, {case}", measured(writing, *case), "times", least=0.5
        )
    for case in (("mhd", [96] * 3), ("euler", [300, 200]), ("mhd", [400])):
        report.row(f"run over evolve, {case}", measured(rates, *case), "times", least=0.97)
    report.finish()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        print(globals()[sys.argv[1]](Path(scratch), *json.loads(sys.argv[2])))
