"""The fused GPU kernels: their answers and their speed on a card, or their build without one.

On a card it takes under 8 minutes, and leaves out what would not fit in the time or the memory.
"""

import argparse
import itertools
import sys
import time

from common import Report, build, time_evolve

CASES = list(itertools.product(("mhd", "euler"), ("float64", "float32")))
BUDGET = 400  # seconds, after which nothing more is begun


def compile_only(report):
    from offline import cards, inspect

    import fluidshard as fs

    for physics, dtype, count in [(*case, 1) for case in CASES] + [("mhd", "float64", 4)]:
        cells = (256, 256, 256) if count == 1 else (512, 512, 256)
        equations = fs.MHD() if physics == "mhd" else fs.Euler()
        model = fs.Model(
            fs.Grid(cells), equations, dtype=dtype, kernel="fused", parallel=cards(count)
        )
        facts, headline = inspect(model), (physics, dtype) == CASES[0]
        print(f"{physics}, {dtype}, 256^3 on each of {count} H100")
        report.row("  fused kernels launched per step", facts["launches"], "", least=1)
        report.row("  registers, at most", facts["registers"], "")
        report.row("  spills", facts["spills"], "bytes", most=0)
        unit = "bytes per cell"
        report.row(
            "  predicted traffic per step", facts["traffic"], unit, most=1300 if headline else None
        )
        report.row(
            "  memory, with the input state", facts["memory"], unit, most=400 if headline else None
        )
        report.row("  memory, as explain() has it", facts["estimate"], unit)
        report.row("  copies of a block", facts["copies"], "", most=0)
        report.row("  runs of steps with no look from the host", facts["counted loop"], "", least=1)
        if count > 1:
            report.row("  collective permutes per step", facts["permutes"], "", most=8)
            report.row("  all-reduces per step", facts["reductions"], "", most=1)
            report.row("  all-gathers and all-to-alls", facts["gathers"], "", most=0)

    def wind(gas, at):
        return fs.Gas(rho=1, p=1, v=(at.t, 0, 0), B=gas.B)

    others = {
        f"{method!r}" if wrap else method.__name__: {"reconstruction": method, "integrator": fs.rk3}
        for plain in (fs.ppm, fs.weno_z)
        for wrap, method in enumerate([plain, fs.Characteristic(plain)])
    }
    others["gravity, diffusion and a wind"] = {
        "sources": [fs.Gravity((0, 0, -1)), fs.Viscosity(0.1), fs.Resistivity(0.1)],
        "boundaries": {"x": (wind, fs.diode)},
    }
    print("mhd, float64, 256^3 on one H100, with")
    for name, options in {**others, "care": {}}.items():
        model = fs.Model(fs.Grid([256] * 3), fs.MHD(), kernel="fused", parallel=cards(1), **options)
        facts = inspect(model, care=name == "care")
        report.row(f"  {name}", facts["spills"], f"bytes spilled ({facts['registers']} registers)")


def copy_bandwidth():
    """Bytes read and written per second by a plain pass over 1 GiB."""
    import jax
    import jax.numpy as jnp

    passes = 50
    run = jax.jit(lambda x: jax.lax.fori_loop(0, passes, lambda _, x: x + 1, x), donate_argnums=0)
    array = jax.block_until_ready(run(jnp.zeros(2**27)))
    start = time.perf_counter()
    array = jax.block_until_ready(run(array))
    return 2 * passes * array.nbytes / (time.perf_counter() - start)


def disagreement(physics, dtype):
    """Between the fused kernels and XLA after ten steps, in units of the last place."""
    import jax
    import numpy as np

    import fluidshard as fs

    sides = {"x": "outflow", "y": "reflecting"}
    built = (
        build(physics, [37, 20, 45], kernel=k, dtype=dtype, boundaries=sides)
        for k in ("fused", "xla")
    )
    fused, xla = (jax.tree.leaves(fs.evolve(*pair, steps=10).gather()) for pair in built)
    errors = [abs(a - b).max() / abs(b).max() for a, b in zip(fused, xla, strict=True)]
    return np.max(errors) / np.finfo(dtype).eps


def on_card(report, sizes):
    import jax

    import fluidshard as fs
    from fluidshard.domain import Setup
    from fluidshard.stencil.gpu import check
    from fluidshard.stepper import stepper

    started, device = time.monotonic(), jax.devices()[0]
    if not check.is_nvidia(device):
        sys.exit("JAX sees no NVIDIA GPU; --compile-only needs none")
    bandwidth, one = copy_bandwidth(), fs.ShardMap(1)
    report.row(f"{device.device_kind}, copy bandwidth", bandwidth / 1e9, "GB/s")
    for physics, dtype in CASES:
        report.row(
            f"{physics}, {dtype}, against XLA", disagreement(physics, dtype), "ulp", most=1000
        )
    if report.missed:
        report.finish()
    for n, (physics, dtype) in itertools.product(sizes, CASES):
        label, rates = f"{physics}, {dtype}, {n}^3", {}
        for kernel in ("fused", "xla"):
            try:
                if time.monotonic() - started < BUDGET:
                    options = {"dtype": dtype, "kernel": kernel, "parallel": one}
                    rates[kernel] = time_evolve(physics, [n] * 3, 0.5, **options)["rate"]
            except (MemoryError, jax.errors.JaxRuntimeError) as error:
                print(f"{label}, {kernel}: {str(error).splitlines()[0]}")
        if "fused" not in rates:
            print(f"{label}: left out")
            continue
        headline = (physics, dtype, n) == (*CASES[0], 256) and "H100" in device.device_kind
        report.row(label, rates["fused"], "M/s", least=1500 if headline else None)
        equations = fs.MHD() if physics == "mhd" else fs.Euler()
        model = fs.Model(fs.Grid([n] * 3), equations, dtype=dtype, parallel=one)
        stages = stepper(Setup.of(model)).program.schedules[: len(model.integrator.stages)]
        moved = sum(schedule.traffic() for schedule in stages) / n**3 * rates["fused"] * 1e6
        report.row("  predicted traffic over copy bandwidth", moved / bandwidth, "")
        if "xla" in rates:
            report.row(
                "  over XLA", rates["fused"] / rates["xla"], f"times ({rates['xla']:.3g} M/s)"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compile-only", action="store_true", help="for H100s, with no card")
    parser.add_argument("--sizes", type=int, nargs="+", default=[256, 64, 128, 512], metavar="N")
    arguments, report = parser.parse_args(), Report()
    if arguments.compile_only:
        compile_only(report)
    else:
        on_card(report, arguments.sizes)
    report.finish()


if __name__ == "__main__":
    main()
