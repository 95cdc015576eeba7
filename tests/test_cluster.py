"""Real launchers: Debian's Open MPI, and a one-node SLURM that the tests start on loopback.

apt-get install openmpi-bin libpmix-dev slurmd slurmctld slurm-client munge
"""

import ctypes.util
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import launch
import pytest
from test_survival import JOB, assert_same_output

import fluidshard as fs

pytestmark = pytest.mark.cluster
TESTS = Path(__file__).parent
CASES = [sys.executable, TESTS / "parallel_cases.py"]
DOCTOR = [sys.executable, "-m", "fluidshard", "doctor"]
FAILING = [
    sys.executable,
    "-c",
    "import fluidshard as fs; p = fs.problems.sod(40); m = p.model(); s = m.state(p.initial)\n"
    "1 / (m.parallel.process - 1); fs.evolve(m, s, steps=10**9)",
]


def call(*line, **settings):
    options = {"capture_output": True, "text": True, "timeout": 300, "stdin": subprocess.DEVNULL}
    return subprocess.run(line, env=launch.environment(**settings), check=False, **options)


def open_mpi_library():
    if not shutil.which("mpiexec.openmpi"):
        pytest.skip("Open MPI is not installed")
    loopback = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}
    return {"MPI4PY_LIBMPI": ctypes.util.find_library("mpi"), **loopback}


@pytest.fixture
def open_mpi():
    line = ["mpiexec.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    library = open_mpi_library()
    return lambda *command, **settings: call(*line, *command, **library | settings)


def test_open_mpi(open_mpi, tmp_path):
    told = open_mpi(*DOCTOR).stdout
    for words in ("MPI library: Open MPI", "rank 1: host", "halo exchange: ok"):
        assert words in told
    result = open_mpi(*CASES, "plane:ShardMap()", "box:MPI()")
    assert result.returncode == 0, result.stderr
    result = open_mpi(*FAILING)
    assert (result.returncode != 0, "ZeroDivisionError" in result.stderr) == (True, True)
    assert open_mpi(sys.executable, JOB, tmp_path / "two", "MPI()", "0.1").returncode == 0
    launch.python(JOB, tmp_path / "one", "ShardMap(1)", 0.1)
    assert_same_output(tmp_path / "two", tmp_path / "one")


def test_open_mpis_launcher_with_mpichs_library_is_refused(open_mpi):
    result = open_mpi(*DOCTOR, MPI4PY_LIBMPI=Path(sys.prefix, "lib", "libmpi.so.12"))
    assert result.returncode != 0
    assert "halo exchange" not in result.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.5)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    host = socket.gethostname().split(".")[0]
    if os.geteuid() or not all(map(shutil.which, ("slurmctld", "slurmd", "srun", "munged"))):
        pytest.skip("SLURM is not installed, or this is not root")
    if not socket.gethostbyname(host).startswith("127."):
        pytest.skip("SLURM binds to the host's name, which here is not on loopback")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "spool").mkdir()
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    (folder / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        AuthInfo=socket={folder}/munge,cred_expire=5
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        ProctrackType=proctrack/linuxproc
        SlurmdParameters=config_overrides
        NodeName={host} NodeAddr=127.0.0.1 CPUs=8
        PartitionName=all Nodes={host} Default=YES
    """)
    munge = ["munged", "--foreground", "--force", f"--socket={folder}/munge"]
    munge += [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        for name, value in open_mpi_library().items():
            patch.setenv(name, value)
        daemons = [subprocess.Popen(munge)]
        try:
            wait_for((folder / "munge").exists, 10)
            daemons += [subprocess.Popen([name, "-D"]) for name in ("slurmctld", "slurmd")]
            wait_for(lambda: "idle" in call("sinfo").stdout, 30)
            yield
            call("scancel", "--user=root")
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)


def srun(*command, mpi="pmix"):
    return call("srun", "-n2", "--kill-on-bad-exit", f"--mpi={mpi}", *command)


def test_srun(slurm):
    told = srun(*DOCTOR).stdout
    for words in ("SLURM", "MPI on 2 processes", "halo exchange: ok"):
        assert words in told
    for case, mpi in (("plane:MPI()", "pmix"), ("plane:ShardMap()", "none")):
        result = srun(*CASES, case, mpi=mpi)
        assert result.returncode == 0, result.stderr
    result = srun(*FAILING)
    assert (result.returncode != 0, "ZeroDivisionError" in result.stderr) == (True, True)


def test_srun_without_pmi_is_refused(slurm):
    result = srun(*DOCTOR, mpi="none")
    assert result.returncode != 0
    assert "halo exchange" not in result.stdout


def test_a_job_stops_before_its_time_limit_and_requeues_itself(slurm, tmp_path):
    script, run = TESTS.parent / "simulations" / "requeue.slurm", tmp_path / "run"
    log, options = tmp_path / "log", ["--parsable", "--ntasks-per-node=2", "--time=1"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    line = ["sbatch", *options, f"--output={log}", script, JOB, run, "MPI()", "1e6"]
    job = call(*line, PATH=path, SLURM_MPI_TYPE="pmix").stdout.strip()
    wait_for(lambda: log.exists() and "stopped by wall limit" in log.read_text(), 60)
    reached = fs.open(run).checkpoints[-1].step
    wait_for(lambda: "resuming from" in log.read_text(), 200)
    wait_for(lambda: fs.open(run).history.step[-1] > reached, 20)
    (run / "STOP").touch()
    wait_for(lambda: not call("squeue", "--noheader", f"--jobs={job}").stdout, 60)
    assert "stopped by stop file" in log.read_text()
