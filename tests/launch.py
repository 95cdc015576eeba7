"""Running scripts on several devices or ranks, all on loopback."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

LOOPBACK = {"UCX_TLS": "self,sm", "UCX_NET_DEVICES": "lo"}


def command(*arguments, ranks=None):
    """A Python command line, under mpiexec if `ranks` is given."""
    mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-iface", "lo", "-n", str(ranks)]
    return [*(mpiexec if ranks else []), sys.executable, *map(str, arguments)]


def environment(devices=None, **settings):
    extra = {"JAX_NUM_CPU_DEVICES": str(devices)} if devices else {}
    here = {
        "PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[:2])),
        "JAX_PLATFORMS": "cpu",
    }
    return os.environ | LOOPBACK | here | extra | {k: str(v) for k, v in settings.items()}


def python(*arguments, ranks=None, devices=None, check=True, cwd=None, **settings):
    with subprocess.Popen(
        command(*arguments, ranks=ranks),
        env=environment(devices, **settings),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=400)
        finally:
            process.terminate()  # which mpiexec passes on
    assert not check or process.returncode == 0, stdout + stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def script(text, **options):
    return python("-c", textwrap.dedent(text), **options)
