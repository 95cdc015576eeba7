"""Start-up, GPU binding and memory policies, under made-up launchers."""

import os
import subprocess

import launch
import pytest

from fluidshard.parallel.binding import Peer, plan, visible_gpus
from fluidshard.parallel.launcher import Launch, detect, slurm_coordinator

BATCH = {"SLURM_PROCID": "0", "SLURM_NTASKS": "11", "SLURM_LOCALID": "0"}
STEP = BATCH | {"SLURM_STEP_ID": "0", "SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "2"}
HYDRA = {"PMI_RANK": "5", "PMI_SIZE": "8", "MPI_LOCALRANKID": "1", "MPI_LOCALNRANKS": "4"}
OPEN = {
    f"OMPI_COMM_WORLD_{k}": v
    for k, v in zip(("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE"), "3412", strict=True)
}
FRACTION, PREALLOCATE = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_PREALLOCATE"
FOUR = [f"nvidia{i}" for i in range(4)]


@pytest.mark.parametrize(
    ("environment", "wanted"),
    [
        ({}, Launch()),
        (BATCH, Launch()),
        (STEP | {"SLURM_PROCID": "9", "SLURM_LOCALID": "1"}, Launch("SLURM", 9, 11, 1, 3)),
        (STEP | {"PMI_RANK": "0", "PMI_SIZE": "11"}, Launch("SLURM", 0, 11, 0, 3)),
        (STEP | HYDRA, Launch("MPICH", 5, 8, 1, 4)),
        (STEP | OPEN, Launch("Open MPI", 3, 4, 1, 2)),
    ],
)
def test_launchers_are_told_apart(environment, wanted):
    assert detect(environment) == wanted


@pytest.mark.parametrize(
    ("nodes", "first"),
    [
        ("n7", "n7"),
        ("gpu[008-011,20],x1", "gpu008"),
        ("a1,b[2-3]", "a1"),
        ("r[1,2]n[03-9]", "r1n03"),
    ],
)
def test_the_coordinator_is_the_first_node(nodes, first):
    assert slurm_coordinator({"SLURM_STEP_NODELIST": nodes}).split(":")[0] == first


def bindings(ranks, memory="reserve", several=False, **settings):
    """`ranks` lists each one's CUDA_VISIBLE_DEVICES, and the device nodes that it may open."""
    environments = [settings | ({} if v is None else {"CUDA_VISIBLE_DEVICES": v}) for v, _ in ranks]
    peers = [
        Peer(visible_gpus(e, nodes), ()) for e, (_, nodes) in zip(environments, ranks, strict=True)
    ]
    return [plan(i, peers, e, memory, several) for i, e in enumerate(environments)]


def test_one_task_takes_all_four_gpus():
    [binding] = bindings([("0,1,2,3", FOUR)], several=True)
    assert (binding.gpus, dict(binding.environment)) == ((0, 1, 2, 3), {FRACTION: "0.900"})


@pytest.mark.parametrize(
    "ranks",
    [[("0", [node]) for node in FOUR], [(str(i), FOUR) for i in range(4)]],
    ids=["cgroups", "variable"],
)
def test_one_visible_gpu_per_task_is_owned(ranks):
    for binding in bindings(ranks):
        assert (binding.gpus, binding.policy) == ((0,), "reserves 90% of a GPU of its own")


def test_ranks_that_see_the_same_gpus_share_them_out():
    assert [b.gpus for b in bindings([("2,3", FOUR)] * 2)] == [(0,), (1,)]
    assert [b.gpus for b in bindings([(None, FOUR)] * 2, several=True)] == [(0, 1), (2, 3)]
    assert all(b.hide_others for b in bindings([(None, FOUR)] * 4))
    assert bindings([("", FOUR)])[0].gpus == bindings([("-1", FOUR)])[0].gpus == ()


def test_ranks_on_one_gpu_split_its_memory():
    assert [dict(b.environment) for b in bindings([("0", FOUR)] * 2)] == [{FRACTION: "0.450"}] * 2
    three = bindings([("0,1", FOUR)] * 3)
    assert [(*b.gpus, b.environment[0][1]) for b in three] == [
        (0, "0.450"),
        (0, "0.450"),
        (1, "0.900"),
    ]


def test_growing_keeps_every_gpu_in_sight():
    binding = bindings([(None, FOUR)] * 4, "grow")[2]
    assert (binding.gpus, binding.hide_others) == ((2,), False)
    assert dict(binding.environment) == {PREALLOCATE: "false", FRACTION: "0.900"}


def test_the_users_settings_win():
    own = {
        "XLA_PYTHON_CLIENT_MEM_FRACTION": ".2",
        PREALLOCATE: "true",
        "JAX_CUDA_VISIBLE_DEVICES": "3",
    }
    binding = bindings([(None, FOUR)] * 2, "grow", **own)[1]
    assert (binding.gpus, binding.hide_others, binding.environment) == ((), False, ())
    assert binding.policy.startswith("reserves 20%")


def test_cpu_ranks_share_out_the_cores():
    def cores(masks, **environment):
        peers = [Peer((), tuple(mask)) for mask in masks]
        return [plan(i, peers, environment, "reserve", False).cores for i in range(len(peers))]

    assert cores([range(7)] * 3) == [(0, 1), (2, 3), (4, 5)]
    assert cores([range(2)] * 4) == [(0,), (0,), (1,), (1,)]
    assert cores([range(4), range(4), range(4, 8)]) == [(0, 1), (2, 3), ()]
    assert cores([range(8)] * 2, OMP_NUM_THREADS="8") == [(), ()]


def test_the_binding_reaches_jax_before_it_starts():
    launch.script(
        """
        import os, jax, fluidshard as fs
        del os.environ["JAX_PLATFORMS"]  # which JAX has read by now
        rank = fs.MPI().process
        assert jax.config.read("jax_cuda_visible_devices") == "001"[rank]
        assert os.environ["XLA_CLIENT_MEM_FRACTION"] == ["0.450", "0.450", "0.900"][rank]
        """,
        ranks=3,
        CUDA_VISIBLE_DEVICES="2,3",
    )


def slurm_step(rank):
    values = {
        "JOB_ID": os.getpid(),
        "STEP_ID": 0,
        "STEP_NUM_TASKS": 2,
        "PROCID": rank,
        "LOCALID": rank,
    }
    return {f"SLURM_{k}": v for k, v in values.items()} | {"SLURM_STEP_NODELIST": "localhost"}


def test_shard_map_starts_under_srun_with_no_mpi():
    doctor = launch.command("-m", "fluidshard", "doctor", "--backend", "shard_map")
    tasks = [
        subprocess.Popen(
            doctor, env=launch.environment(**slurm_step(r)), stdout=subprocess.PIPE, text=True
        )
        for r in range(2)
    ]
    try:
        outputs = [task.communicate(timeout=120)[0] for task in tasks]
    finally:
        for task in tasks:
            task.kill()
    assert [task.returncode for task in tasks] == [0, 0]
    for words in ("SLURM", "rank 1: host", "MPI library: not used", "halo exchange: ok"):
        assert words in outputs[0]


def test_an_mpi_library_that_does_not_match_the_launcher_is_refused():
    result = launch.python("-m", "fluidshard", "doctor", check=False, **slurm_step(0))
    assert result.returncode != 0
    assert "SLURM started 2 ranks, but MPICH" in result.stderr
