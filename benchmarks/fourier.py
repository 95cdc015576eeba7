"""A Poisson solve: its first call apart from later ones, on 1, 2, 4 and 8 CPU devices.

It takes about a minute, and fails if a periodic solve on one device costs much more than its FFTs.
"""

import argparse
import json
import os
import sys
import time

from common import Report, pinned


def seconds(function, *arguments):
    import jax

    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, result


def time_solve(cells, isolated, backend):
    import jax
    import numpy as np

    import fluidshard as fs
    from fluidshard.domain import Setup
    from fluidshard.fourier import Fourier

    domain = Setup.of(fs.Model(fs.Grid([cells] * 3), fs.Euler(), parallel=backend)).domain
    fourier, layout, random = Fourier(domain), domain.layout, np.random.default_rng(0).random
    source = backend.assemble(layout, [random(layout.capacity) for _ in domain.blocks])
    times = {"warm-up of the transposes": fourier.warm_up(isolated)}
    times["Green's function, with its compilation"], tables = seconds(fourier.tables, isolated)
    solve = backend.map(layout, lambda _, own: (None, fourier.poisson(own[0], isolated, own[1])))
    arguments = None, (source, tables)
    times["compilation"], program = seconds(lambda: jax.jit(solve).lower(*arguments).compile())
    times["first call"] = seconds(program, *arguments)[0]
    times["later calls"] = min(seconds(program, *arguments)[0] for _ in range(8))
    result = {"times": times, "split": layout.split, "traffic": fourier.traffic(isolated)}
    if layout.count == 1 and not isolated:
        bare = jax.jit(lambda a, b: jax.numpy.fft.irfftn(jax.numpy.fft.rfftn(a) * b, a.shape))
        result["bare"] = min(seconds(bare, source, tables.green)[0] for _ in range(9))
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=128, help="along each axis")
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--case", choices=["periodic", "isolated"], help=argparse.SUPPRESS)
    options, report, cores = parser.parse_args(), Report(), len(os.sched_getaffinity(0))
    if options.case:
        import fluidshard as fs

        print(json.dumps(time_solve(options.cells, options.case == "isolated", fs.ShardMap())))
        return
    for case in ("periodic", "isolated"):
        for devices in options.devices:
            command = [sys.executable, __file__, f"--cells={options.cells}", f"--case={case}"]
            result = json.loads(pinned(command, devices, JAX_NUM_CPU_DEVICES=str(devices)))
            transposes, sent = result["traffic"]
            print(
                f"{case} {options.cells}^3, split {tuple(result['split'])}: "
                f"{transposes} transposes, {sent / 1e6:.1f} MB from each device"
                + f" (more devices than the {cores} cores)"
                * (devices > cores)
            )
            for label, taken in result["times"].items():
                report.row(f"  {label}", 1e3 * taken, "ms")
            if "bare" in result:
                ratio = result["times"]["later calls"] / result["bare"]
                report.row("  over rfftn, a product and irfftn", ratio, "times", most=1.2)
    report.finish()


if __name__ == "__main__":
    main()
