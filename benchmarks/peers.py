"""fluidshard, astronomix and Athena++ side by side, in million cell updates per second (M/s).

Each runs alone on one pinned core, in float64, on the same oblique linear wave in a periodic box:
sound for Euler, and the fast wave for MHD. Set-up and compilation are left out, and the best of
three timings counts. A peer that is not named is skipped.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import Report, pinned

BOX, CFL, REPEATS = (1.0, 0.5, 0.5), 0.3, 3
SCHEMES = """
The schemes differ, so a cell update is not the same work in each:
fluidshard     Two stages (vl2): first-order fluxes, then PLM with van Leer's limiter. HLLC, or HLLD
               with constrained transport. Each step finds the next time step and checks the gas.
               No fast-math and no fused multiply-add. Branches that no cell of a vector takes may
               be skipped, so a flow with shocks can be slower than this wave.
Athena++       The same integrator, reconstruction, solvers and constrained transport, if it was
               configured with --prob=linear_wave and --flux=hllc, or -b --flux=hlld. Its own
               figure, in CPU time, with the best of the mesh blocks tried. --cxx=g++-simd turns
               fast-math on.
astronomix FV  Two stages (RK2), both with minmod PLM and HLLC. For MHD, two half steps of the gas
               around an implicit, iterated update of a cell-centred field.
astronomix FD  Its default: fifth-order WENO finite differences and a fourth-order Runge-Kutta
               method, with constrained transport. It does far more per update, is far more accurate
               on smooth flow, and may take longer steps.
astronomix takes fixed steps here, which spares it the search for a time step. It is tuned for GPUs.
"""


def wave(physics, cells):
    import fluidshard as fs

    return fs.problems.linear_wave(cells, "fast" if physics == "mhd" else "sound")


def time_fluidshard(physics, cells, seconds):
    from fluidshard.studies.timing import Trial

    problem = wave(physics, cells)
    trial = Trial(problem.model(cfl=CFL, kernel="fused"), problem.initial)
    steps = trial.steps_in(seconds)
    return min(trial.seconds_for(steps) for _ in range(REPEATS)) / steps


def time_astronomix(file, mode, seconds):
    """This runs in the peer's interpreter, which need not have fluidshard."""
    import jax

    jax.config.update("jax_enable_x64", True)
    import astronomix as ax
    from astronomix.option_classes import simulation_config as kinds

    gas = {name: jax.numpy.asarray(values) for name, values in np.load(file).items()}
    cells, magnetic = gas["rho"].shape, "B" in gas
    ends = kinds.BoundarySettings1D(ax.PERIODIC_BOUNDARY, ax.PERIODIC_BOUNDARY)
    config = ax.SimulationConfig(
        backend=ax.NATIVE_JAX,
        solver_mode=ax.FINITE_VOLUME if mode == "FV" else ax.FINITE_DIFFERENCE,
        numerical_precision=kinds.DOUBLE_PRECISION,
        dimensionality=3,
        mhd=magnetic,
        riemann_solver=ax.HLLC,
        box_size=kinds.StaticFloatVector(*BOX),
        num_cells=kinds.StaticIntVector(*cells),
        boundary_settings=kinds.BoundarySettings(ends, ends, ends),
        fixed_timestep=True,
    )
    vectors = {"velocity": gas["v"]} | ({"magnetic_field": gas["B"]} if magnetic else {})
    if magnetic and mode == "FD":
        vectors["interface_magnetic_field"] = ax.initialize_interface_fields(*gas["B"])
    parts = {f"{name}_{a}": v[i] for name, v in vectors.items() for i, a in enumerate("xyz")}
    variables = ax.get_registered_variables(config)
    state = ax.construct_primitive_state(
        config, variables, density=gas["rho"], gas_pressure=gas["p"], **parts
    )
    # The number of steps is compiled in, so it is guessed from a low rate.
    steps = max(4, round(seconds * 5e5 / gas["rho"].size))
    config = ax.finalize_config(config._replace(num_timesteps=steps), state.shape)
    dt = CFL * BOX[0] / cells[0] / (1 + magnetic)
    numbers, times = ax.SimulationParams(gamma=5 / 3, t_end=steps * dt), []
    for _ in range(1 + REPEATS):
        start = time.perf_counter()
        end = ax.time_integration(state, config, numbers, variables).block_until_ready()
        times.append(time.perf_counter() - start)
    if end.dtype != float or not 0 < abs(end[0] - state[0]).max() < 1e-5:
        sys.exit("astronomix did not carry the wave along in float64")
    return min(times[1:]) / steps


def in_a_process(python, function, *arguments):
    command = [python, __file__, "--call", json.dumps([function.__name__, *arguments])]
    return float(pinned(command, 1, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1"))


def astronomix(python, mode, physics, cells, seconds, folder):
    gas, file = wave(physics, cells).solution(0), folder / "wave.npz"
    arrays = {name: getattr(gas, name) for name in ("rho", "p", "v", "B")}
    np.savez(file, **{name: np.array(a) for name, a in arrays.items() if a is not None})
    return in_a_process(python, time_astronomix, str(file), mode, seconds)


def athena_input(physics, cells, block, steps):
    mesh = {}
    for i, (n, length) in enumerate(zip(cells, BOX, strict=True), 1):
        mesh |= {f"nx{i}": n, f"x{i}min": 0, f"x{i}max": length}
        mesh |= dict.fromkeys((f"ix{i}_bc", f"ox{i}_bc"), "periodic")
    stepping = {"cfl_number": CFL, "nlim": steps, "tlim": 1e9, "ncycle_out": 0}
    sections = {
        "job": {"problem_id": "wave"},
        "time": stepping | {"integrator": "vl2", "xorder": 2},
        "mesh": mesh,
        "meshblock": {f"nx{i}": n for i, n in enumerate(block, 1)},
        "hydro": {"gamma": 5 / 3},
        "problem": {"wave_flag": 6 if physics == "mhd" else 4, "amp": 1e-6},
    }
    return "".join(
        f"<{name}>\n" + "".join(f"{key} = {value}\n" for key, value in entries.items())
        for name, entries in sections.items()
    )


def athena(binary, physics, cells, seconds, folder):
    def step_time(block, steps):
        (folder / "athinput").write_text(athena_input(physics, cells, block, steps))
        last = pinned([binary, "-i", str(folder / "athinput"), "-d", str(folder)], 1)
        if not (found := re.fullmatch(r"zone-cycles/\w+ = (\S+)", last.strip())):
            sys.exit(f"{binary} gave no rate, but ended with: {last}")
        return np.prod(cells) / float(found[1])

    blocks = {(cells[0], *(n if n % k else k for n in cells[1:])) for k in (cells[1], 32, 16)}
    guess, best = min((step_time(block, 3), block) for block in blocks)
    return min(step_time(best, max(3, round(seconds / guess))) for _ in range(REPEATS))


def require_build(parser, binary, physics):
    """Another build would run happily, and time another scheme."""
    facts = subprocess.run([binary, "-c"], capture_output=True, text=True, check=False).stdout
    wanted = {
        "Problem generator": "linear_wave",
        "Riemann solver": "hlld" if physics == "mhd" else "hllc",
        "Magnetic fields": "ON" if physics == "mhd" else "OFF",
        "Floating-point precision": "double",
    }
    for name, value in wanted.items():
        if not re.search(rf"{name}:\s+{value}\b", facts):
            parser.error(f"for {physics}, `{binary} -c` must show {name}: {value}; rebuild it so")


def program(name):
    if not (found := shutil.which(os.path.expanduser(name))):
        raise argparse.ArgumentTypeError(f"{name} is not a program that can be run")
    return os.path.abspath(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--astronomix", type=program, metavar="PYTHON", help="one that has it")
    parser.add_argument("--athena-euler", type=program, metavar="BINARY", help="with hllc")
    parser.add_argument("--athena-mhd", type=program, metavar="BINARY", help="with -b and hlld")
    parser.add_argument("--cells", type=int, default=128, help="along x; y and z have half")
    parser.add_argument("--seconds", type=float, default=2, help="for each timing")
    given, report = parser.parse_args(), Report()
    if given.cells < 8 or given.cells % 2 or not given.seconds > 0:
        parser.error("--cells must be even and at least 8, and --seconds above 0")
    binaries = {"euler": given.athena_euler, "mhd": given.athena_mhd}
    for physics, binary in binaries.items():
        if binary:
            require_build(parser, binary, physics)
    if given.astronomix:
        ask = "from importlib.metadata import version as v; print(v('astronomix'), v('jax'))"
        found = subprocess.run([given.astronomix, "-c", ask], capture_output=True, check=False)
        if found.returncode:
            parser.error(f"{given.astronomix} has no astronomix; `pip install astronomix` there")
        print("astronomix {} on jax {}".format(*found.stdout.decode().split()))
    cells = [given.cells, given.cells // 2, given.cells // 2]
    for physics, binary in binaries.items():
        case = physics, cells, given.seconds
        ours = in_a_process(sys.executable, time_fluidshard, *case)
        report.row(f"{physics} {cells}, fluidshard", np.prod(cells) / ours / 1e6, "M/s")
        peers = [("Athena++", athena, binary)] * bool(binary)
        for mode in ("FV", "FD") if given.astronomix else ():
            peers.append((f"astronomix {mode}", astronomix, given.astronomix, mode))
        for name, peer, *which in peers:
            with tempfile.TemporaryDirectory() as folder:
                theirs = peer(*which, *case, Path(folder))
            rate = np.prod(cells) / theirs / 1e6
            report.row(f"  {name}", rate, f"M/s; fluidshard is {theirs / ours:.1f} times as fast")
    print(SCHEMES)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        name, *arguments = json.loads(sys.argv[2])
        print(globals()[name](*arguments))
    else:
        main()
