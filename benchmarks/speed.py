"""Speed through `evolve` on CPU cores, in million cell updates per second (M/s).

It takes about five minutes, and fails if a target is missed. Run nothing else meanwhile.
"""

import argparse
import sys
import tempfile
import time

from common import Report, measure, pinned, reference_rate

CUBE = [128] * 3
SHAPES = [[127, 131, 129], [512, 512, 4], [4096, 8, 8], [32, 32, 32], [1000, 1000], [4096, 16]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reference",
        metavar="COMMAND",
        help="prints the reference kernel's M/s at 128^3; {physics} stands for mhd or euler",
    )
    reference, report = parser.parse_args().reference, Report()
    for physics, target in (("mhd", 0.85), ("euler", 0.67)):
        base = measure(physics, CUBE)
        report.row(f"{physics} 128^3, float64, one core", base["rate"], "M/s")
        if reference:
            theirs = reference_rate(reference, physics)
            report.row("  the reference kernel", theirs, "M/s")
            report.row("  over the reference kernel", base["rate"] / theirs, "times", least=target)

        def versus(label, least, cells=CUBE, physics=physics, base=base, **options):
            rate = measure(physics, cells, **options)["rate"]
            report.row(f"  {label}", rate / base["rate"], f"times ({rate:.3g} M/s)", least=least)

        versus("float32", 1.7, dtype="float32")
        versus("two threads", 1.7, cores=2)
        versus("walls", 0.9, boundaries="reflecting")
        for cells in SHAPES:
            versus(" x ".join(map(str, cells)), 0.6, cells)
        fused, xla = (measure(physics, [64] * 3, kernel=k)["rate"] for k in ("fused", "xla"))
        report.row("  fused over XLA, 64^3", fused / xla, f"times ({xla:.3g} M/s)")
        line = measure(physics, [400])["rate"]
        report.row("  400 cells in 1D", line, "M/s")
        if physics == "mhd":
            if reference:
                report.row("    over the reference kernel in 3D", line / theirs, "times", least=0.5)
            report.row("  model, state and first step, one core", base["ready"], "s", most=4)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        where = ["--directory", folder, "-o", f"{folder}/picture.png"]
        pinned([sys.executable, "-m", "fluidshard", "run", "orszag-tang", *where], 2)
        report.row(
            "fluidshard run orszag-tang, two cores", time.perf_counter() - start, "s", most=10
        )
    report.finish()


if __name__ == "__main__":
    main()
