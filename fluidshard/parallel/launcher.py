"""What mpiexec or srun says about this process, through the environment."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

# Rank, size, rank on this node, and ranks on this node.
_VARIABLES = {
    "Open MPI": tuple(f"OMPI_COMM_WORLD_{n}" for n in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")),
    "MPICH": ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
}


class Launch(NamedTuple):
    name: str | None = None  # of the launcher
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def detect(environment: Mapping[str, str] = os.environ) -> Launch:
    """An mpiexec inside a SLURM job comes first: SLURM's variables then describe its daemons."""
    for name, variables in _VARIABLES.items():
        if all(variable in environment for variable in variables):
            return Launch(name, *(int(environment[variable]) for variable in variables))
    # A batch script has SLURM_PROCID and SLURM_NTASKS too, but belongs to no step.
    if "SLURM_PROCID" in environment and environment.keys() & {
        "SLURM_STEP_ID",
        "SLURM_STEP_NUM_TASKS",
    }:
        size = int(environment.get("SLURM_STEP_NUM_TASKS") or environment["SLURM_NTASKS"])
        counts = environment.get("SLURM_STEP_TASKS_PER_NODE", str(size))  # as in 4(x2),3
        per_node = [
            int(count)
            for count, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
            for _ in range(int(repeats or 1))
        ]
        rank, local_rank, node = (
            int(environment.get(f"SLURM_{n}ID", 0)) for n in ("PROC", "LOCAL", "NODE")
        )
        return Launch("SLURM", rank, size, local_rank, per_node[min(node, len(per_node) - 1)])
    if "PMI_RANK" in environment and "PMI_SIZE" in environment:
        return Launch("PMI", int(environment["PMI_RANK"]), int(environment["PMI_SIZE"]))
    return Launch()


def slurm_coordinator(environment: Mapping[str, str] = os.environ) -> str:
    """The first node of this step, and a port that is particular to the step."""
    nodes = environment.get("SLURM_STEP_NODELIST") or environment["SLURM_JOB_NODELIST"]
    first = re.sub(r"\[(\w+)[^\]]*\]", r"\1", nodes).split(",")[0]
    job, step = (int(environment.get(f"SLURM_{n}_ID", 0)) for n in ("JOB", "STEP"))
    return f"{first}:{61000 + (job * 31 + step) % 4500}"  # above Linux's ephemeral ports
