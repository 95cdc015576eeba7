"""The backends against each other on two cores, in million cell updates per second (M/s).

It needs mpiexec, takes about four minutes, and fails if a target is missed.
"""

import argparse
import shutil

from common import Report, measure, reference_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reference", metavar="COMMAND", help="prints the M/s of hand-placed barriers, MHD at 64^3"
    )
    reference, report = parser.parse_args().reference, Report()

    def ranks(n):
        return {"launcher": [shutil.which("mpiexec"), "-n", str(n)], "cores": n, "parallel": "MPI"}

    def versus(label, base, least, *case, **options):
        rate = measure(*case, **options)["rate"]
        report.row(f"  {label}", rate / base, f"times ({rate:.3g} M/s)", least=least)
        return rate

    two = {"cores": 2, "environment": {"JAX_NUM_CPU_DEVICES": "2"}}
    for case, targets in (
        (("mhd", [128] * 3), (0.95, 1.8)),
        (("euler", [45, 50, 55]), (None, None)),
    ):
        base = measure(*case)["rate"]
        report.row(f"{case[0]} {case[1]}, default backend, one core", base, "M/s")
        versus("MPI, one rank", base, targets[0], *case, **ranks(1))
        versus("MPI, two ranks", base, targets[1], *case, **ranks(2))
        versus("ShardMap, two devices", base, None, *case, **two)
        versus("ShardMap, two processes", base, None, *case, **ranks(2) | {"parallel": "ShardMap"})
    case = ("mhd", [64] * 3)
    base = measure(*case, kernel="xla")["rate"]
    report.row('mhd [64, 64, 64], kernel="xla", one core', base, "M/s")
    auto = versus("AutoShard, one device", base, 0.9, *case, parallel="AutoShard")
    versus("AutoShard, two devices", base, None, *case, parallel="AutoShard", **two)
    if reference:
        ratio = auto / reference_rate(reference, "mhd")
        report.row("  AutoShard over the reference", ratio, "times", least=1)
    report.finish()


if __name__ == "__main__":
    main()
